# A team drafts release notes from the git log. You accept them, or send them back with a reason.
#
#   export DOGWATCH_HOME=$PWD/target/notes
#   dogwatch --config docs/examples/notes/config.toml run docs/examples/notes/notes.yaml
name: release-notes
inputs:
  commits: { default: 8 }
  file: { default: NOTES.md }

output: steps.draft.output
steps:
  - id: log
    env: { COMMITS: "{{ inputs.commits }}" }
    run: |
      subjects=$(git log -n "$COMMITS" --format=%s)
      list=$(printf '%s\n' "$subjects" | tr '\t' ' ' | sed 's/["\\]/\\&/g; s/.*/"&"/' | paste -sd,)
      printf '[%s]' "$list" > "$DOGWATCH_OUTPUT"

  - id: draft
    agent: team:writers
    prompt: |
      Write release notes for these commits:
      {% for subject in steps.log.output %}* {{ subject }}
      {% endfor %}

  - id: sign-off
    gate: |
      Publish these notes? The stand-in writers take a reason such as `drop Fix`.

      {{ steps.draft.output }}
    on_reject: { goto: draft, max: 3 }

  - id: publish
    env: { NOTES: "{{ steps.draft.output }}", FILE: "{{ inputs.file }}" }
    run: printf %s "$NOTES" > "$FILE"
