//! What each program is allowed.

use agents::Agent;
use agents::Program::{Claude, Codex, Gemini};
use dispatch_state::RunEnd;

use crate::rig::{Ended, command, launch, line, run};

#[test]
fn by_default_an_agent_may_edit_and_only_a_choice_lifts_its_limits() {
    for (program, default, lifted) in [
        (Claude, "--permission-mode acceptEdits", "--dangerously-skip-permissions"),
        (Codex, "--sandbox workspace-write", "--dangerously-bypass-approvals-and-sandbox"),
        (Gemini, "--approval-mode auto_edit", "--approval-mode yolo"),
    ] {
        for is_lifted in [false, true] {
            let agent = Agent::of(program).unrestricted(is_lifted);
            let asked = format!("{:?}", agent.argv_for_a_question());
            let line = line(&command(agent, launch([])));
            assert_eq!(
                (line.contains(default), line.contains(lifted)),
                (!is_lifted, is_lifted),
                "{line}"
            );
            assert!(
                ["json", "dangerously", "yolo", "dit", "write"]
                    .iter()
                    .all(|word| !asked.contains(word)),
                "{asked}"
            );
        }
    }
}

#[test]
fn the_users_own_mode_replaces_the_default() {
    for (program, own, default) in [
        (Claude, "--permission-mode=plan", "acceptEdits"),
        (Codex, "--sandbox=read-only", "workspace-write"),
        (Gemini, "--yolo", "auto_edit"),
    ] {
        let line = line(&command(Agent::of(program).args([own]), launch([])));
        assert!(line.contains(own) && !line.contains(default), "{line}");
    }
}

#[test]
fn claude_is_handed_its_model_server_and_session() {
    let agent = Agent::of(Claude)
        .launcher(["npx", "claude"])
        .model("big")
        .mcp(["/bin/dogwatch", "mcp"])
        .args(["-x"]);
    let line = line(&command(agent, launch([run(1, "a").ended(RunEnd::Lost).left("s-1", "")])));
    assert!(
        line.starts_with("npx claude --print --output-format stream-json --verbose "),
        "{line}"
    );
    assert!(line.contains(r#""command":"/bin/dogwatch""#), "{line}");
    assert!(line.ends_with(" --allowedTools mcp__dogwatch --resume s-1 --model big -x"), "{line}");
}
