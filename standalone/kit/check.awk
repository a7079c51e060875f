# Compares a table of results with the expected one, like tests/data/golden/check.py but without
# Python. Usage: awk [-v bf16=1] -f check.awk EXPECTED.tsv GOT.tsv

# Sets the columns' tolerances. `list` has space-separated items of the form
# COLUMN:RELATIVE:ABSOLUTE.
function set_bounds(list,    items, parts, i) {
  split("", relative)
  for (i = split("key_bits:0:1e-4 value_bits:0:1e-4 " list, items, " "); i > 0; i--) {
    split(items[i], parts, ":")
    relative[parts[1]] = parts[2]
    absolute[parts[1]] = parts[3]
  }
}

function size(x) { return x < 0 ? -x : x }
function fault(text) { print text; faults++ }

BEGIN {
  FS = "\t"
  key_count = split("arm probe span_end layer figure", keys, " ")
  exact = "ref_ppl:1e-4:0 value:0:1e-3 "
  usual = exact "mean_kl:0.02:1e-8 p99_kl:0.08:1e-7 top1:0:0.01 ppl:0.002:0"
  ledger = exact "mean_kl:0.25:0 top1:0:0.04 ppl:0.015:0"
  rounded = "ref_ppl:0.004:0 value:0:0.02 mean_kl:0.25:5e-4 top1:0:0.05 ppl:0.03:0"
}

FNR == 1 {
  file++
  for (i = 1; i <= NF; i++) place[file, heading[i] = $i] = i
  next
}

{
  name = ""
  for (i = 1; i <= key_count; i++) {
    if ((1, keys[i]) in place) name = name (name == "" ? "" : " ") $place[file, keys[i]]
  }
  names[file, ++rows[file]] = name
  present[file, name] = 1
  for (i = 1; i <= NF; i++) cell[file, name, heading[i]] = $i
}

END {
  if (rows[2] != rows[1]) fault(rows[2] + 0 " rows, expected " rows[1])
  for (row = 1; row <= rows[1]; row++) {
    name = names[1, row]
    if (!((2, name) in present)) {
      fault(name ": missing")
      continue
    }
    set_bounds(bf16 ? rounded : cell[1, name, "arm"] ~ /ledger/ ? ledger : usual)
    for (column in relative) {
      if (!((1, column) in place)) continue
      want = cell[1, name, column]
      got = cell[2, name, column]
      # The pattern rejects text such as "nan", which some versions of awk would read as 0.
      if (got !~ /^-?[0-9]/ || size(want - got) > relative[column] * size(want) + absolute[column])
        fault(name ": " column " is " got ", expected " want)
    }
  }
  print faults + 0 " faults in " rows[1] " rows"
  exit faults > 0
}
