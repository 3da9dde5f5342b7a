//! Finding the keys of an `output_schema` that JSON Schema would silently ignore.

use super::names::closest_name;
use super::problems::quoted;
use super::reader::Reader;
use super::yaml::{Kind, Node};

/// Keywords whose value is a schema or a list of them.
const HOLD_SCHEMAS: &str = "additionalItems additionalProperties allOf anyOf contains else if items \
    not oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// Keywords whose value is a mapping of names to schemas.
const NAME_SCHEMAS: &str = "$defs definitions dependentSchemas patternProperties properties";
const CONSTRAIN: &str = "$dynamicRef $recursiveRef $ref const dependencies dependentRequired enum \
    exclusiveMaximum exclusiveMinimum maxContains maxItems maxLength maxProperties maximum \
    minContains minItems minLength minProperties minimum multipleOf pattern required type uniqueItems";
const ANNOTATE: &str = "contentEncoding contentMediaType contentSchema default deprecated \
    description example examples format readOnly title writeOnly";

impl Reader<'_> {
    pub(super) fn check_keywords(&mut self, schema: &Node) {
        let entries = match &schema.kind {
            Kind::Map(entries) => entries,
            Kind::List(schemas) => return schemas.iter().for_each(|it| self.check_keywords(it)),
            Kind::Scalar { .. } => return,
        };
        let constraints = || [HOLD_SCHEMAS, NAME_SCHEMAS, CONSTRAIN].into_iter().flat_map(words);
        let constrains = |key: &Node| constraints().any(|word| key.text() == Some(word));
        let constrains_nothing = !entries.iter().any(|(key, _)| constrains(key));
        for (key, value) in entries {
            let name = key.text().unwrap_or_default();
            if words(HOLD_SCHEMAS).any(|word| word == name) {
                self.check_keywords(value);
            } else if let (true, Kind::Map(named)) =
                (words(NAME_SCHEMAS).any(|it| it == name), &value.kind)
            {
                named.iter().for_each(|(_, schema)| self.check_keywords(schema));
            } else if !(constrains(key)
                || words(ANNOTATE).any(|word| word == name)
                || name.starts_with('$')
                || name.starts_with("x-"))
            {
                let ignored = format!(
                    "{} is no keyword of JSON Schema, and constrains nothing",
                    quoted(name)
                );
                let place = self.place(key.span.start);
                let is_a_field = matches!(value.kind, Kind::Map(_));
                match closest_name(name, constraints()) {
                    // A short name is close to many words.
                    Some(meant) if name.len() > 4 || !(is_a_field || constrains_nothing) => {
                        self.report.objection(place, format!("{ignored}; did you mean `{meant}`?"));
                    }
                    _ if constrains_nothing || is_a_field => {
                        let meant = format!(
                            "{{ type: object, required: [{name}], properties: {{ {name}: … }} }}"
                        );
                        self.report
                            .objection(place, format!("{ignored}; for a field, write `{meant}`"));
                    }
                    _ => self.warning(key, ignored),
                }
            }
        }
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(' ')
}
