//! A night of changes to a small npm project with a dependency and a hook, and the morning after.

use serde_json::json;

use super::{hook, sh};
use crate::support::{COMMIT, Scratch, column};

/// Writes the module that its prompt's first word names, by way of a commit that is not worth keeping.
const AGENT: &str = r#"read -r name uses _
told=$(cat)
echo "// draft" > "lib/$name.js"
git add -A; git -c user.name=Agent -c user.email=agent@example.com commit -qm wip
echo "module.exports = require('${uses:-pad}')  " > "lib/$name.js"
case $told in *'Say why'*) echo '// Because.' >> "lib/$name.js"; esac
echo "Added $name."
"#;

#[test]
fn eight_changes_are_in_review_by_morning_and_all_land_squashed() {
    let scratch = Scratch::new();
    scratch.write("../agent", AGENT);
    scratch.configure("agents.a = { kind = 'command', command = ['sh', '-c', 'sh ~/agent'] }");
    scratch.write(
        ".dogwatch.toml",
        "setup = 'npm ci --offline --no-audit'\ncheck = 'node test.js'\ncopy = ['.env']",
    );
    scratch.write("test.js", "const fs = require('fs'); fs.statSync('.env');
        for (const file of fs.readdirSync('lib')) require('assert').equal(require('./lib/' + file)(1), ' 1');");
    sh(
        &scratch,
        &format!(
            r#"git init -qb main; mkdir lib ../pad; printf 'node_modules/\n.env\n' > .gitignore; touch .env
        echo '{{"name": "pad", "version": "1.0.0"}}' > ../pad/package.json
        echo 'module.exports = n => " " + n' > ../pad/index.js; echo update-notifier=false > .npmrc
        echo '{{"name": "shop"}}' > package.json; echo 'module.exports = require("pad")' > lib/first.js
        npm pack --silent --offline ../pad; npm install --silent --offline --no-audit ./pad-1.0.0.tgz
        git add .; {COMMIT} -m First; git clone -q --bare . ../remote; git remote add origin ../remote"#
        ),
    );
    hook(&scratch, "pre-commit", "git diff --cached --name-only | xargs -r sed -i 's/ *$//'");

    let add = |prompt, flags: &[&str]| {
        let night =
            ["--group", "night", "--worktree", "--review", "--agent", "a", "--prompt", prompt];
        scratch.add(&[&night, flags].concat())
    };
    add("cart", &[]);
    add("order ./cart", &["--on", "1"]);
    add("invoice ./order", &["--on", "2"]);
    for prompt in ["search", "login", "mail", "stock", "export"] {
        add(prompt, &[]);
    }

    scratch
        .run(&["wait", "--group", "night"])
        .exits(3)
        .prints("1 file +1 -0")
        .prints("\"Added invoice.\"");
    assert_eq!(column(&scratch.json(&["list"]), "status"), vec!["review"; 8]);
    sh(&scratch, "dogwatch reject 1 --retry --reason 'Say why.'; dogwatch wait 1 || :");
    sh(&scratch, "dogwatch approve --merge --squash 1 2 3 4 5 6 7");
    sh(&scratch, "dogwatch approve --push --squash 8");

    let log = sh(&scratch, "git log --format=%s main; git -C ../remote log --format=%s dogwatch/8");
    assert_eq!(
        log,
        "stock\nmail\nlogin\nsearch\ninvoice ./order\norder ./cart\ncart\nFirst\nexport\nFirst\n"
    );
    assert_eq!(
        sh(&scratch, "node test.js; git status -s; cat lib/cart.js"),
        "module.exports = require('pad')\n// Because.\n"
    );
    assert_eq!(
        scratch.json(&["clean"])["worktrees"],
        json!({ "removed": [1, 2, 3, 4, 5, 6, 7, 8], "kept": [] })
    );
    let left = sh(
        &scratch,
        "git for-each-ref --format='%(refname)' refs/heads refs/dogwatch; git worktree list | wc -l; ls -A $DOGWATCH_HOME/worktrees",
    );
    assert_eq!(left, "refs/heads/main\n1\n.notes\n");
}
