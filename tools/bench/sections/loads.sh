# shellcheck shell=bash
# The first table: ordinary loads, each with a target. tools/bench/loads does the work.

section_loads() {
    "$ROOT/tools/bench/loads/run" --rounds "${ROUNDS:-21}" loads
}
