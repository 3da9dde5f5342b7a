# Packs each folder into an archive, proves each archive, and can then make them read-only.
#
#   dogwatch run docs/examples/backup.yaml --input 'folders=["docs", "crates"]' --input seal=true
name: backup
inputs:
  folders: { default: [docs] }
  to: { default: target/backup }
  seal: { default: false }

output: steps.pack.output
steps:
  - id: pack
    map: inputs.folders
    max_parallel: 2
    workflow: backup-one.yaml
    with: { folder: "{{ item }}", archive: "{{ inputs.to }}/{{ item | replace('/', '-') }}.tar.gz" }

  - id: seal
    if: inputs.seal
    env: { TO: "{{ inputs.to }}" }
    run: chmod a-w -- "$TO"/*.tar.gz
