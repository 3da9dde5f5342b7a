name: inner
inputs:
  name: { default: inner }
  tens: { default: "1" }
steps:
  - id: list
    run: sh work.sh
    env: { NAME: "{{ inputs.name }}.list", RESULT: "[5, 4]" }
  - id: each
    map: steps.list.output
    run: sh work.sh
    env: { NAME: "{{ inputs.name }}.{{ item }}", RESULT: "{{ inputs.tens }}{{ item }}" }
