"""Hooks that lead schemathesis past the first refusals, and keep it from waiting. See fuzzing.rs."""

import collections
import os

import requests
import schemathesis

SEEDED_TASKS = 20
# Random values of these are refused at once, which would hide what comes after.
RARELY_RIGHT = ["after", "check", "cwd", "env", "parent", "pool", "stuck_after", "timeout", "worktree"]

calls = collections.Counter()


@schemathesis.hook
def before_call(context, case, kwargs):
    calls[case.path] += 1
    turn = calls[case.path]
    body = case.body if isinstance(case.body, dict) else {}

    if turn % 4 and type((case.path_parameters or {}).get("id")) is int:
        case.path_parameters["id"] = turn % SEEDED_TASKS + 1
    if turn % 2 and "name" in (case.path_parameters or {}):
        case.path_parameters["name"] = str(turn % 10)
    if turn % 2 and case.path == "/v1/schedules":
        body.update(name=str(turn % 10), tz="Europe/Paris", replace=True)
        body.update({"cron": "* * * * *"} if turn % 8 > 1 else {})
    submission = {"/v1/tasks": body, "/v1/schedules": body.get("task")}.get(case.path)
    if turn % 2 and isinstance(submission, dict):
        for field in RARELY_RIGHT:
            submission.pop(field, None)
    if turn % 2 and case.path == "/v1/wait":
        body.update(select={"ids": [turn % SEEDED_TASKS + 1]}, timeout=None)
    if case.path.startswith("/v1/run/"):
        kwargs["auth"] = bearer(fresh_run())

    timeout = body.get("timeout")
    if case.path == "/v1/wait" and (timeout is None or any(map(str.isdigit, str(timeout)))):
        body["timeout"] = "20ms"
    if case.path.endswith("/log") and "true" in str((case.query or {}).get("wait")).lower():
        case.query["wait"] = "false"


def fresh_run():
    """A report needs the token of a run that has not ended."""
    post("/v1/resume", {})
    task = post("/v1/tasks", {"work": {"external": "reported"}})["id"]
    return post("/v1/claim", {"task": task})["token"]


def post(path, body):
    operator = bearer(os.environ["FUZZED_TOKEN"])
    return requests.post(os.environ["FUZZED_URL"] + path, json=body, auth=operator).json()


def bearer(token):
    def sign(request):
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return sign
