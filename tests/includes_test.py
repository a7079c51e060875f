"""The check of includes finds each kind of fault."""

import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))
from includes import faults


def faults_of(source, header):
    with tempfile.TemporaryDirectory() as root:
        file = Path(root) / source
        file.parent.mkdir(parents=True)
        file.write_text(f'#include "{header}"\n')
        return faults(Path(root))


class IncludesTest(unittest.TestCase):
    def test_downward_is_allowed(self):
        self.assertEqual(faults_of("server/rpc/a.cc", "server/store/store.h"), [])
        self.assertEqual(faults_of("worker/main.cc", "engine/eval/engine.h"), [])

    def test_faults_are_named(self):
        for source, header in (
            ("server/store/a.cc", "server/rpc/rpc_server.h"),
            ("client/output/a.cc", "server/store/store.h"),
            ("server/verdict/a.cc", "engine/architectures/config.h"),
            ("engine/eval/a.cc", "common/wire/convert.h"),
            ("common/base/a.h", "client/output/json.h"),
        ):
            self.assertEqual(faults_of(source, header), [f"{source} may not include {header}"])
        self.assertIn("in no room", faults_of("server/attic/a.cc", "common/base/error.h")[0])


if __name__ == "__main__":
    unittest.main()
