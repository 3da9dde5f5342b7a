#!/bin/sh
# The parts of a worktree's run that need git, and must run under the run's keeper: around the
# set-up, and the repository's hooks. It starts at the top of a worktree.
#
# Usage: stages.sh STAGE NOTES [ARGUMENT...], where NOTES is a folder for what it remembers.
set -eu
stage=$1 notes=$2
shift 2

quiet_git() { git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }

# Prints a pattern for each file that git neither tracks nor ignores.
untracked() {
    quiet_git ls-files -z --others --exclude-standard | tr '\0\n' '\n?' | LC_ALL=C sed 's/[[*\\ ]/\\&/g; s,^,/,'
}

# Succeeds if a path in the worktree leads through a link, which could lead anywhere.
has_a_link() {
    [ "$1" != . ] && { [ -L "$1" ] || has_a_link "$(dirname "$1")"; }
}

# Notes what is here before the set-up, and copies the files that the arguments name.
before_setup() {
    # A set-up that failed has left its list, and what it made is not work either.
    [ -e "$notes/untracked-before" ] || untracked >"$notes/untracked-before"
    # `stash create` fails in silence if only the times of files differ from the index.
    quiet_git update-index -q --refresh >/dev/null || :
    quiet_git -c user.name=Dogwatch -c user.email=dogwatch@localhost stash create >"$notes/tracked-before"
    IFS=
    for pattern; do
        for source in "$DOGWATCH_REPO"/$pattern; do
            file=${source#"$DOGWATCH_REPO"/}
            if [ ! -e "$source" ]; then
                echo "dogwatch: the checkout has no $file to copy"
            elif [ -e "./$file" ]; then
                continue
            elif has_a_link "./$file"; then
                echo "dogwatch: $file is not copied, since its place is behind a link"
            else
                mkdir -p "$(dirname "./$file")"
                cp -pRH "$source" "./$file"
            fi
        done
    done
}

# Notes the files that the set-up has made, and takes back its changes to tracked ones.
after_setup() {
    untracked | LC_ALL=C grep -avxFf "$notes/untracked-before" >>"$notes/made" || [ $? = 1 ]
    touch "$notes/made"
    quiet_git ls-files -z --others --ignored --exclude-standard --directory >>"$notes/made-ignored"
    before=$(cat "$notes/tracked-before")
    changed=$(quiet_git diff --name-only --ignore-submodules "${before:-HEAD}" --)
    if [ -n "$changed" ]; then
        printf 'dogwatch: these tracked files are put back as they were before the set-up:\n%s\n' "$changed"
        quiet_git restore --source="${before:-HEAD}" --worktree -- .
    fi
    rm "$notes/untracked-before" "$notes/tracked-before"
}

# Exits if there is no hook to run.
find_hooks() {
    hooks=$(git rev-parse --git-path hooks)
    # A tool such as husky makes its folder only where it was installed.
    [ -d "$hooks" ] || hooks=$DOGWATCH_REPO/$hooks
    for hook in "$hooks/pre-commit" "$hooks/commit-msg"; do
        if [ -n "${DOGWATCH_SCRATCH:-}" ] && [ -L "$hook" ] && [ ! -e "$hook" ]; then
            echo "dogwatch: $hook links to a file that the sandbox cannot see; give it --allow-read for that"
            exit 1
        fi
    done
    configured=$(git config --get-regexp '^hook\..*\.event$') || :
    [ -n "$configured" ] || [ -x "$hooks/pre-commit" ] || [ -x "$hooks/commit-msg" ] || exit 0
    scratch=$(mktemp -d "${DOGWATCH_SCRATCH:-$notes}/hooks.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    export GIT_EDITOR=:
}

run_hook() {
    name=$1
    shift
    if [ -n "$configured" ] && git --list-cmds=builtins | grep -qx hook; then
        git -c core.hooksPath="$hooks" hook run --ignore-missing "$name" -- "$@"
    elif [ -x "$hooks/$name" ]; then
        "$hooks/$name" "$@"
    fi
}

judge_message() {
    printf '%s\n' "$1" >"$scratch/message"
    if ! run_hook commit-msg "$scratch/message"; then
        echo "dogwatch: the hook refuses the message. To land the work under another, move the task to review and approve it with --merge --squash -m TEXT"
        exit 1
    fi
}

stage_work() {
    quiet_git -c core.excludesFile="$scratch/exclude" -c core.sparseCheckout=false add --all
}

# Shows the hooks the commit that is about to be made. Arguments: its message, and the user's excludes.
hooks_for_work() {
    find_hooks
    for file in "$2" "$notes/made" "$notes/strays"; do
        [ ! -f "$file" ] || cat "$file"
        echo
    done >"$scratch/exclude"
    # On a copy, since a step beside this one may be using the index.
    cp -p "$(git rev-parse --git-path index)" "$scratch/index"
    export GIT_INDEX_FILE="$scratch/index"
    stage_work
    if quiet_git diff --cached --quiet; then exit 0; fi
    if ! run_hook pre-commit; then
        # A formatter fails when it has changed files, and passes once those are staged.
        if quiet_git diff --quiet; then exit 1; fi
        stage_work
        run_hook pre-commit
    fi
    judge_message "$1"
}

# Shows the hooks all that is to land as one staged change, and each message. Arguments: its base, and
# a branch to be on meanwhile, since hooks expect one.
hooks_for_merge() {
    find_hooks
    commit=$(git rev-parse HEAD) branch=$2
    trap 'quiet_git update-ref --no-deref HEAD "$commit"; quiet_git update-ref -d "$branch"; rm -rf "$scratch"' EXIT
    trap 'exit 1' TERM
    quiet_git update-ref "$branch" "$1"
    quiet_git symbolic-ref HEAD "$branch"
    run_hook pre-commit
    if ! quiet_git diff --exit-code --stat "$commit" --; then
        echo "dogwatch: a hook has changed these files after the review, so they cannot land as they are"
        exit 1
    fi
    for each in $(git rev-list --no-merges "$1..$commit"); do
        judge_message "$(git log -1 --no-show-signature --format=%B "$each")"
    done
}

# In a sandbox: bundles the run's commits, with one more on top for what it has staged and stashed.
# Arguments: the commit that it started from, and its branch.
export_commits() {
    folder=$(git rev-parse --absolute-git-dir)
    rm -rf "$folder/dogwatch.bundle"
    stash=$(git stash list --format='-p %H')
    if [ -d "$folder/rebase-merge" ] || [ -d "$folder/rebase-apply" ]; then
        echo "dogwatch: a rebase is unfinished; end it with git rebase --continue or --abort"
        exit 1
    elif [ "$(git rev-parse HEAD)" = "$1" ] && [ -z "$stash" ] && git diff-index --cached --quiet HEAD --; then
        : >"$folder/dogwatch.bundle"
        exit 0
    elif ! git merge-base --is-ancestor "$2" HEAD; then
        echo "dogwatch: the work has left its branch for commits that do not build on it; switch back to ${2#refs/heads/}"
        exit 1
    fi
    tree=$(git write-tree 2>/dev/null || git rev-parse 'HEAD^{tree}')
    # shellcheck disable=SC2086 # it holds flags and ids
    quiet_git update-ref refs/dogwatch/staged "$(git commit-tree --no-gpg-sign -p HEAD $stash -m Staged "$tree")"
    git bundle create --quiet "$folder/dogwatch.bundle" refs/dogwatch/staged "^$1"
}

"$stage" "$@"
