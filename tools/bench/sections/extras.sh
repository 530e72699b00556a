# shellcheck shell=bash
# The second table: the formats, bodies and settings that the first one leaves out.

section_extras() {
    "$ROOT/tools/bench/loads/run" --rounds "${ROUNDS:-7}" extras
}
