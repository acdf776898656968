//! What the query string of a request to `/rest/v1` can say.

use std::fmt;

/// What to give of one table: the one in the path, or one that is embedded.
#[derive(Debug, Default)]
pub struct Selection {
    pub items: Vec<Item>,
    pub conditions: Vec<Condition>,
    pub order: Vec<Order>,
    pub range: Range,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Range {
    pub offset: u64,
    pub limit: Option<u64>,
}

#[derive(Debug)]
pub enum Item {
    All,
    Value(Value),
    Embed(Embed),
}

/// `alias:field::cast`, or with an aggregate `alias:field.sum()::cast`.
#[derive(Debug)]
pub struct Value {
    pub alias: Option<String>,
    /// `None` in `count()`.
    pub field: Option<Field>,
    pub cast: Option<String>,
    pub aggregate: Option<Aggregate>,
}

#[derive(Debug)]
pub struct Aggregate {
    pub function: &'static str,
    pub cast: Option<String>,
}

/// `alias:target!hint!inner(…)`
#[derive(Debug)]
pub struct Embed {
    pub alias: Option<String>,
    pub target: String,
    pub hint: Option<String>,
    pub is_inner: bool,
    /// Its columns become the parent's.
    pub is_spread: bool,
    pub selection: Selection,
}

/// A column, and the way into its JSON.
#[derive(Debug)]
pub struct Field {
    pub column: String,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub struct Step {
    pub key: String,
    /// The key as a number, unless it was quoted.
    pub index: Option<i32>,
    /// `->>`, and not `->`.
    pub gives_text: bool,
}

#[derive(Debug)]
pub enum Condition {
    Test(Field, Test),
    Group(Group),
}

#[derive(Debug)]
pub struct Group {
    pub is_negated: bool,
    /// `AND` or `OR`.
    pub joiner: &'static str,
    pub members: Vec<Condition>,
}

#[derive(Debug)]
pub struct Test {
    pub is_negated: bool,
    pub comparison: Comparison,
}

/// Each `&'static str` is SQL.
#[derive(Debug)]
pub enum Comparison {
    With {
        operator: &'static str,
        /// `ANY` or `ALL`, if the value is an array.
        quantifier: Option<&'static str>,
        value: String,
    },
    In(Vec<String>),
    Is(&'static str),
    Search {
        function: &'static str,
        language: Option<String>,
        words: String,
    },
}

#[derive(Debug)]
pub struct Order {
    /// The `author` of `author(name)`.
    pub embed: Option<String>,
    pub field: Field,
    /// SQL, such as `DESC` and `NULLS LAST`.
    pub direction: &'static str,
    pub nulls: &'static str,
}

impl Selection {
    pub fn embeds(&self) -> impl Iterator<Item = &Embed> {
        self.items.iter().filter_map(|item| match item {
            Item::Embed(embed) => Some(embed),
            _ => None,
        })
    }
}

impl Embed {
    /// The key that it has in the reply.
    pub fn name(&self) -> &str {
        self.alias.as_ref().unwrap_or(&self.target)
    }
}

impl Field {
    /// The key that it has in the reply: its last one that is no index.
    pub fn name(&self) -> &str {
        let last = self.steps.iter().rfind(|step| step.index.is_none());
        last.map_or(&self.column, |step| &step.key)
    }
}

impl Range {
    /// The rows that are in both.
    pub fn within(self, other: Self) -> Self {
        let end = |range: Self| Some(range.offset.saturating_add(range.limit?));
        let offset = self.offset.max(other.offset);
        let end = [end(self), end(other)].into_iter().flatten().min();
        let limit = end.map(|end| end.saturating_sub(offset));
        Self { offset, limit }
    }

    pub fn is_whole(self) -> bool {
        self.offset == 0 && self.limit.is_none()
    }
}

/// As SQL.
impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(limit) = self.limit {
            write!(out, " LIMIT {limit}")?;
        }
        match self.offset {
            0 => Ok(()),
            offset => write!(out, " OFFSET {offset}"),
        }
    }
}
