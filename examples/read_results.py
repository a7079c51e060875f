"""Reads an experiment's results over gRPC: python3 read_results.py ADDRESS [EXPERIMENT]"""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import grpc

PROTOS = Path(__file__).resolve().parents[1] / "proto"


def load_api() -> tuple[ModuleType, ModuleType]:
    """Generates the messages and the stubs. A larger program would do this once and keep them."""
    plugin = shutil.which("grpc_python_plugin")
    if plugin is None:
        sys.exit("grpc_python_plugin is missing; it is in Debian's protobuf-compiler-grpc")
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--python_out={folder}", f"--grpc_out={folder}", f"-I{PROTOS}"]
        files = PROTOS.glob("kvlab/v1/*.proto")
        subprocess.run(["protoc", f"--plugin=protoc-gen-grpc={plugin}", *flags, *files], check=True)
        sys.path.insert(0, folder)
        messages = importlib.import_module("kvlab.v1.service_pb2")
        return messages, importlib.import_module("kvlab.v1.service_pb2_grpc")


def main(address: str, experiment: str = "") -> None:
    messages, stubs = load_api()
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        lab = stubs.LabStub(channel)

        report = lab.GetReport(messages.ExperimentRequest(experiment=experiment))
        for condition in report.contexts:
            for arm in condition.arms:
                if not arm.partial:
                    bits = (arm.bits.keys + arm.bits.values) / 2
                    where = f"{arm.arm} at context {condition.context}"
                    print(f"{where}: {bits:.2f} bits, mean KL {arm.figures.mean_kl:.6g}")

        # Ask by id, because another experiment may have become the latest in the meantime.
        for span in lab.GetTokens(messages.GetTokensRequest(experiment=str(report.summary.id))):
            worst = max(span.figures.kl)
            print(f"{span.arm} in the span ending at {span.span_end}: largest KL {worst:.6g}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
