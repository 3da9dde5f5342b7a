//! What templates and expressions give, and what they are refused.

use serde_json::{Value, json};

use crate::definition::template::TemplateError;
use crate::definition::{Bindings, Bundle, Compiled, Names, Template};

#[test]
fn values_render_as_text_or_as_json() {
    for (template, expected) in [
        ("plain { text } $HOME\n", "plain { text } $HOME\n"),
        ("{{ inputs.text }}\n", "<a> & 'b'\n"),
        ("{{ inputs.data }}", r#"{"list":[1,2.5,"é",true,null]}"#),
        ("= {{ inputs.data }}", r#"= {"list":[1,2.5,"é",true,null]}"#),
        ("{{ true }} {{ none }} {{ null }} {{ 1 > 2 }}", "true null null false"),
        ("{{ 'a' ~ true ~ none ~ ['b'] }}", r#"atruenull["b"]"#),
        ("{{ (1~2)~3 ~ 2*2 ~ (5 ~ 6)|length }}", "12342"),
        ("{{ false | string }} {{ inputs.data.list | join(',') }}", "false 1,2.5,é,true,null"),
        ("{{ [{'a': 1}, {'a': true}] | join('+', attribute='a') }}", "1+true"),
        ("{{ inputs.text | tojson }}", r#""<a> & 'b'""#),
        ("{{ [1] | tojson(indent=2) }}", "[\n  1\n]"),
        ("{{ item.name }}#{{ index }}", "crate#4"),
        ("{{ steps.a.status }}", "done"),
        ("{% if rejection %}Fix: {{ rejection }}{% endif %}", "Fix: too long"),
        ("{% for item in [1,2]+[3] %}{{ item }}{{ ',' if not loop.last }}{% endfor %}", "1,2,3"),
        ("{% set n = 2 %}{% with m = n * 3 %}{{ m }}{% endwith %}", "6"),
        ("{% set a %}x{% endset %}{% filter upper %}{{ a }}{% endfilter %}", "X"),
        ("{% for a, b in item | items %}{{ a }}={{ b }}{% endfor %}", "name=crate"),
        ("{{ 1 in[1] }} {{ 1 is in [1] }} {{ (1, 2)[1] }} {{ -2 * 3 + 1 }}", "true true 2 -5"),
        ("{{ range(4) | batch(2) | map('first') }}", "[0,2]"),
        ("{{ item.gone | default('-') }} {{ item.gone is defined }}", "- false"),
        ("{{ [item.gone, 1] | select('defined') }}", "[1]"),
        ("{{ 'a' if false }}", ""),
    ] {
        assert_eq!(with(template, Template::render).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn a_hyphen_in_a_name_is_part_of_it_and_nowhere_else() {
    for (template, expected) in [
        ("{{ steps.my-step.output }} {{ inputs.my-input }}", "mine given"),
        ("{{ steps['my-step'].output }} {{ steps.my-step['output'][1:] }}", "mine ine"),
        ("{{ steps.1e-0b.output }} {{ steps.größe.output }}", "odd wide"),
        ("{{ steps.a.output - 1 }} {{ steps.a.output-1 }}", "9 9"),
        ("a {{- inputs.my-input-}} b", "agivenb"),
        ("{{- inputs.my-input -}}", "given"),
        (
            "steps.my-step {{ 'steps.my-step' }} {{ \"}} inputs.a-b\" }}",
            "steps.my-step steps.my-step }} inputs.a-b",
        ),
        (
            "{% raw %}{{ steps.no-such.output }}{% endraw %}{# steps.no-such #}",
            "{{ steps.no-such.output }}",
        ),
        ("{% set x = {'steps': {'n': 3}} %}{{ x.steps.n-1 }}", "2"),
    ] {
        assert_eq!(with(template, Template::render).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn data_is_never_evaluated() {
    for template in
        ["{{ inputs.hostile }}", "{{ '' }}{{ inputs.hostile }}", "{{ '' ~ inputs.hostile }}"]
    {
        assert_eq!(with(template, Template::render).unwrap(), HOSTILE);
        assert_eq!(with(template, Template::value).unwrap(), HOSTILE);
    }
}

#[test]
fn exactly_one_expression_keeps_its_type() {
    for (template, expected) in [
        ("{{ item }}", json!({"name": "crate"})),
        ("{{ inputs.data.list }}", json!([1, 2.5, "é", true, null])),
        ("{{ index + 1 }}", json!(5)),
        ("{{ 18446744073709551615 }}", json!(u64::MAX)),
        ("{{ range(2) }}", json!([0, 1])),
        ("{{ 'a' if false }}", Value::Null),
        ("{{ index }}{{ index }}", json!("44")),
        ("#{{ index }}", json!("#4")),
        ("4", json!("4")),
    ] {
        assert_eq!(with(template, Template::value), Ok(expected), "{template}");
    }
}

#[test]
fn conditions_are_true_or_false_with_or_without_braces() {
    for (expression, expected) in [
        ("steps.my-step.status == 'skipped'", true),
        ("{{ steps.a.output > 10 }}\n", false),
        ("true", true),
        ("[]", false),
        ("rejection", true),
        ("inputs.data.list[4]", false),
    ] {
        assert_eq!(is_true(expression), Ok(expected), "{expression}");
    }
    assert!(is_true("'False'").unwrap_err().to_string().contains("not a boolean"));
    assert!(is_true("inputs.data.gone").unwrap_err().to_string().starts_with("`inputs.data.gone`"));
}

#[test]
fn a_failure_names_its_cause() {
    for (template, expected) in [
        ("{{ item.gone }}", "`item.gone` is undefined"),
        ("a\n{{ item.gone.too }}\nb", "`item.gone` is undefined"),
        ("{{ 'a' ~ item.gone }}", "`item.gone` is undefined"),
        ("{{ item.gone | upper }}", "`item.gone` is undefined"),
        ("{{ item.gone | join }}", "`item.gone` is undefined"),
        ("{% if item.gone %}{% endif %}", "`item.gone` is undefined"),
        ("{% for x in item.gone %}{% endfor %}", "`item.gone` is undefined"),
        ("{{ steps.my-step.output.gone }}", "output.gone` is undefined"),
        ("{{ [item.gone] }}", "holds an undefined value, in `{{ [item.gone] }}`"),
        ("{{ [[1]] | tojson(indent=300) }}", "cannot convert"),
        ("{{ 1 / 0 }}", "1 / 0"),
        ("{{ 1e308 * 10 }}", "infinite"),
        ("{{ '\x1b[2J' | int }}", "\\u{1b}[2J"),
    ] {
        for outcome in
            [with(template, Template::render).map(drop), with(template, Template::value).map(drop)]
        {
            let message = outcome.unwrap_err().to_string();
            assert!(
                message.contains(expected) && !message.contains('\x1b'),
                "{template}: {message}"
            );
        }
    }
}

#[test]
fn work_and_size_are_bounded() {
    let doubling =
        |step: &str| format!("{{% set a = 'x' * 9999 %}}{}{{{{ a == [a] }}}}", step.repeat(80));
    for template in [
        "{{ 'x' * 10**9 }}",
        "{{ ('x' * 10**8) | length }}",
        "{{ 'x' * 1048577 }}",
        "{% for i in range(2000) %}{{ 'x' * 1000 }}{% endfor %}",
        "{{ range(10**9) }}",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
        "{{ ([1] * 10**8) | upper }}",
        "{{ (10**6 * ['x' * 9999]) | trim }}",
        "{{ [1] | batch(99999, 'x' * 99999) | upper }}",
        "{{ [1] | slice(10**9) }}",
        "{{ range(99999) | join('x' * 99999) }}",
        "{{ ('x' * 99999) | replace('x', 'x' * 99999) }}",
        "{{ 'a\nb' | indent(10**10) }}",
        "{{ '%9999999999s' | format('a') }}",
        "{{ range(99999) | list | tojson(indent=255) }}",
        "{{ range(99999) | map('indent', 10**7, true) }}",
        "{{ range(99999) | map('string') | map('batch', 10**4, 'x' * 999) }}",
        "{{ '%.9999999999f' | format(1.5) }}",
        &doubling("{% set a = [a, a] %}"),
        &doubling("{% set a = {1: a, 2: a} %}"),
        &doubling("{% set a = a ~ a %}"),
        &"{% set item = [item] %}".repeat(200),
    ] {
        let message =
            with(template, Template::render).map(|text| text.len()).unwrap_err().to_string();
        assert!(
            ["limit", "too large", "too many"].iter().any(|word| message.contains(word)),
            "{message}"
        );
    }
    assert_eq!(with("{{ 'x' * 1048576 }}", Template::render).unwrap().len(), 1 << 20);
}

#[test]
fn no_template_overflows_the_stack() {
    let shapes: [fn(usize) -> String; 9] = [
        |n| format!("{{{{ 1{} }}}}", " + 1".repeat(n)),
        |n| format!("{{{{ index{} }}}}", " - 1".repeat(n)),
        |n| format!("{{{{ index{} }}}}", " ~ 1".repeat(n)),
        |n| format!("{{{{ {}index }}}}", "not ".repeat(n)),
        |n| format!("{{{{ {}1{} }}}}", "[".repeat(n), "]".repeat(n)),
        |n| format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(n)),
        |n| format!("{{{{ index{} }}}}", " * 1 / 1".repeat(n)),
        |n| {
            let (open, close) = ("[1 + 1 ~ 2 * ".repeat(10), "] | length".repeat(10));
            let deepest = format!("{{{{ {open}1{close} }}}}").replace("1 + 1", "'a' + 'b'");
            "{% if 1 %}".repeat(n) + &deepest + &"{% endif %}".repeat(n)
        },
        |n| "{% if 1 %}".repeat(n) + &"{% endif %}".repeat(n),
    ];
    for shape in shapes {
        assert!(with(&shape(10), Template::render).is_ok(), "{}", shape(10));
        for size in [20, 64, 125, 250] {
            if compile(json!({"env": {"A": shape(size)}})).is_ok() {
                with(&shape(size), Template::render).unwrap();
            }
        }
        assert!(compile(json!({"env": {"A": shape(20_000)}})).is_err());
    }
}

#[test]
fn the_largest_map_is_within_the_bounds() {
    let files: Value = (0..100_000).map(|n| json!({"path": format!("src/{n}.rs")})).collect();
    let bindings = bindings().with_step("a", "done", &files);
    let step = json!({
        "map": "steps.a.output | selectattr('path') | map(attribute='path')",
        "env": {"A": "{{ item }} is {{ steps.a.output[index].path }} of {{ steps.a.output | length }}"},
    });
    let compiled = compile(step).unwrap();
    let step = compiled.root().steps.last().unwrap();
    let crate::definition::Body::Map { items, .. } = &step.body else { panic!() };

    let items = items.evaluate(&bindings).unwrap();

    assert_eq!(items.as_array().unwrap().len(), 100_000);
    for index in (0..100_000).step_by(50) {
        let text = step.env["A"].render(&bindings.for_item(index, &items[index])).unwrap();
        assert_eq!(text, format!("src/{index}.rs is src/{index}.rs of 100000"));
    }
}

const HOSTILE: &str = "$(touch a) `b` {{ 7 * 7 }} {% if %} {# c";

fn bindings() -> Bindings {
    let inputs = json!({
        "text": "<a> & 'b'",
        "data": {"list": [1, 2.5, "é", true, null]},
        "my-input": "given",
        "hostile": HOSTILE,
    });
    Bindings::new(inputs.as_object().unwrap())
        .with_step("a", "done", &json!(10))
        .with_step("my-step", "skipped", &json!("mine"))
        .with_step("1e-0b", "done", &json!("odd"))
        .with_step("größe", "done", &json!("wide"))
        .with_rejection(Some("too long"))
        .for_item(4, &json!({"name": "crate"}))
}

/// Compiles a map step with these further keys, after the steps that [`bindings`] has.
fn compile(keys: Value) -> Result<Compiled, String> {
    let mut step = json!({"run": "a", "map": []});
    step.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let mut steps =
        Vec::from(["a", "my-step", "1e-0b", "größe"].map(|id| json!({"id": id, "run": "a"})));
    steps.push(step);
    let file =
        json!({"inputs": {"text": {}, "data": {}, "my-input": {}, "hostile": {}}, "steps": steps});
    let bundle = Bundle::from_source("flow.yaml", format!("{file:#}"));
    bundle.compile(&Names::new()).map_err(|problems| problems.to_string())
}

fn with<T>(
    template: &str,
    use_it: fn(&Template, &Bindings) -> Result<T, TemplateError>,
) -> Result<T, TemplateError> {
    let compiled = compile(json!({"env": {"A": template}})).unwrap();
    use_it(&compiled.root().steps.last().unwrap().env["A"], &bindings())
}

fn is_true(expression: &str) -> Result<bool, TemplateError> {
    let compiled = compile(json!({"if": expression})).unwrap();
    compiled.root().steps.last().unwrap().condition.as_ref().unwrap().is_true(&bindings())
}
