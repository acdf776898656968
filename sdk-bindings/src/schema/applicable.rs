//! The schemas of a bundle that apply to one value.

use serde_json::Value;

#[derive(Clone)]
pub struct Applicable<'s> {
    bundle: &'s Value,
    /// The keywords whose members apply too. Those of `anyOf` only may.
    keywords: &'static [&'static str],
    pub schemas: Vec<&'s Value>,
}

impl<'s> Applicable<'s> {
    /// Those that the whole value may have to fit.
    pub fn possible(bundle: &'s Value) -> Self {
        Self::none(bundle, &["allOf", "anyOf"]).and([bundle])
    }

    /// Those that the whole value must fit.
    pub fn certain(bundle: &'s Value) -> Self {
        Self::none(bundle, &["allOf"]).and([bundle])
    }

    fn none(bundle: &'s Value, keywords: &'static [&'static str]) -> Self {
        Self {
            bundle,
            keywords,
            schemas: Vec::new(),
        }
    }

    /// These, with `more` and all that those are made of.
    pub fn and(mut self, more: impl IntoIterator<Item = &'s Value>) -> Self {
        let mut waiting = Vec::from_iter(more);
        while let Some(schema) = waiting.pop() {
            if self
                .schemas
                .iter()
                .any(|known| std::ptr::eq(*known, schema))
            {
                continue;
            }
            self.schemas.push(schema);
            let reference = schema["$ref"].as_str();
            waiting.extend(reference.and_then(|reference| self.bundle.pointer(&reference[1..])));
            let members = self
                .keywords
                .iter()
                .filter_map(|keyword| schema[keyword].as_array());
            waiting.extend(members.flatten());
        }
        self
    }

    pub fn field(&self, name: &str) -> Self {
        self.inner(|schema| {
            schema["properties"]
                .get(name)
                .or(schema.get("additionalProperties"))
        })
    }

    pub fn item(&self, index: usize) -> Self {
        self.inner(|schema| schema["prefixItems"].get(index).or(schema.get("items")))
    }

    fn inner(&self, step: impl Fn(&'s Value) -> Option<&'s Value>) -> Self {
        let inner = self.schemas.iter().filter_map(|schema| step(schema));
        Self::none(self.bundle, self.keywords).and(inner)
    }

    pub fn has_type(&self, kind: &str) -> bool {
        self.schemas
            .iter()
            .any(|schema| types(schema).any(|own| own == kind))
    }

    pub fn is_typed(&self) -> bool {
        self.values("type").next().is_some()
    }

    pub fn has_format(&self, format: &str) -> bool {
        self.values("format").any(|own| own == format)
    }

    pub fn requires(&self, name: &str) -> bool {
        let mut names = self
            .values("required")
            .filter_map(Value::as_array)
            .flatten();
        names.any(|required| required == name)
    }

    /// What each schema has under `keyword`.
    pub fn values(&self, keyword: &str) -> impl Iterator<Item = &'s Value> {
        self.schemas
            .iter()
            .filter_map(move |schema| schema.get(keyword))
    }
}

/// The names in a schema's `type`.
pub fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let named = &schema["type"];
    let named = named
        .as_array()
        .map_or(std::slice::from_ref(named), Vec::as_slice);
    named.iter().filter_map(Value::as_str)
}
