name: outer
inputs:
  name: { default: outer }
steps:
  - id: list
    run: sh work.sh
    env: { NAME: "{{ inputs.name }}.list", RESULT: "[3, 1, 2]" }
  - id: each
    map: steps.list.output
    max_parallel: 2
    workflow: inner.yaml
    with: { name: "{{ inputs.name }}.{{ item }}", tens: "{{ item }}" }
  - id: nested
    needs: []
    workflow: inner.yaml
    with: { name: "{{ inputs.name }}.nested", tens: "9" }
  - id: join
    needs: [each, nested]
    run: sh work.sh
    env:
      NAME: "{{ inputs.name }}.join"
      RESULT: "[{{ steps.each.output }}, {{ steps.nested.output }}]"
