# One folder of backup.yaml.
inputs:
  folder: { description: What to pack }
  archive: { description: The file to write }

output: "{'archive': inputs.archive, 'sha256': steps.sum.output}"
steps:
  - id: tar
    env: { FOLDER: "{{ inputs.folder }}", ARCHIVE: "{{ inputs.archive }}" }
    run: mkdir -p -- "$(dirname -- "$ARCHIVE")" && rm -f -- "$ARCHIVE" && tar czf "$ARCHIVE" -- "$FOLDER"
    # A file that changed meanwhile fails the check, and the folder is packed again.
    check: tar dzf "$ARCHIVE"

  - id: sum
    env: { ARCHIVE: "{{ inputs.archive }}" }
    run: printf '"%s"' "$(sha256sum < "$ARCHIVE" | cut -c1-64)" > "$DOGWATCH_OUTPUT"
