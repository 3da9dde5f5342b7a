# Counts the lines of each folder in a folder, side by side, and ranks them.
#
#   dogwatch run docs/examples/lines.yaml --input under=crates --input suffix=.rs
name: lines
inputs:
  under: { default: crates, description: The folder whose folders are measured }
  suffix: { default: .rs, description: How the names of the files end }
  top: { default: 5 }

output: steps.rank.output | join('\n')
steps:
  - id: find
    env: { UNDER: "{{ inputs.under }}" }
    # The sed script turns each line into a JSON string.
    run: |
      folders=$(ls -d -- "$UNDER"/*/)
      list=$(printf '%s\n' "$folders" | sed 's/["\\]/\\&/g; s/.*/"&"/' | paste -sd,)
      printf '[%s]' "$list" > "$DOGWATCH_OUTPUT"

  - id: count
    map: steps.find.output
    env: { FOLDER: "{{ item }}", SUFFIX: "{{ inputs.suffix }}" }
    run: find "$FOLDER" -type f -name "*$SUFFIX" -exec cat {} + | wc -l > "$DOGWATCH_OUTPUT"
    output_schema: { type: integer }

  - id: rank
    env:
      TOP: "{{ inputs.top }}"
      TABLE: |
        {% for folder in steps.find.output %}{{ steps.count.output[loop.index0] }} {{ folder }}
        {% endfor %}
    run: |
      list=$(printf %s "$TABLE" | sort -rn | head -n "$TOP" | sed '/^$/d; s/["\\]/\\&/g; s/.*/"&"/' | paste -sd,)
      printf '[%s]' "$list" > "$DOGWATCH_OUTPUT"
