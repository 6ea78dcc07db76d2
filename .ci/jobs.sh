# Commands that run side by side, for the scripts in this folder to source.

job_logs=$(mktemp -d)
job_ids=()
job_names=()

# Runs a command in the background, and keeps its output for `finish`.
start() {
  (
    trap - INT # A background job would ignore Ctrl-C.
    "$@"
  ) >"$job_logs/${#job_ids[@]}" 2>&1 &
  job_ids+=($!)
  job_names+=("${*#step}")
}

# Waits for every job and prints its output in one piece. Fails if any of them did.
finish() {
  local index failed=()
  for index in "${!job_ids[@]}"; do
    wait "${job_ids[index]}" || failed+=("${job_names[index]# }")
    cat "$job_logs/$index"
  done
  job_ids=()
  job_names=()
  if ((${#failed[@]})); then
    printf 'Failed: %s\n' "${failed[@]}" >&2
    return 1
  fi
}

# A script that fails elsewhere leaves no install running behind it.
trap 'finish || true; rm -rf "$job_logs"' EXIT
