#!/bin/sh
# Build a small index, link some notes, correct one answer and see the correction carry over.
# The example's texts are model-written and model-labelled.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
index="$scratch/clinic"

step() {
    printf '\n# %s\n' "$1"
    shift
    printf '$ knowlink %s\n' "$*" | sed "s|$scratch/||"
    knowlink "$@"
}

step 'Index a vocabulary and six labelled notes.' index "$index" --kb kb.jsonl --corpus labelled.jsonl
step '"MS" has two senses, "gout" is not in the vocabulary, and "COLD" is taken for a cold.' \
    link "$index" notes.jsonl --show
step 'Here COLD stands for chronic obstructive lung disease. Correct it.' add "$index" --corpus correction.jsonl
step 'A like mention in new text follows the correction; the common cold is still found.' \
    link "$index" follow-up.txt --show
