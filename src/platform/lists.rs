//! What the platform's lists and results share: paging, and a few small inputs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct Paging {
    /// 20 by default.
    #[schemars(range(min = 1, max = 100))]
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct More {
    has_more: bool,
    next_offset: Option<u32>,
}

impl Paging {
    fn limit(self) -> u32 {
        self.limit.unwrap_or(20)
    }

    /// Asks for one row more than the page, which tells whether there are more.
    pub fn sql(self) -> String {
        format!(
            "LIMIT {} OFFSET {}",
            self.limit() + 1,
            self.offset.unwrap_or(0)
        )
    }

    /// Takes the rows that [`sql`](Self::sql) selected.
    pub fn finish<T>(self, mut rows: Vec<T>) -> (Vec<T>, More) {
        let has_more = rows.len() > self.limit() as usize;
        rows.truncate(self.limit() as usize);
        (
            rows,
            More {
                has_more,
                next_offset: has_more
                    .then(|| self.offset.unwrap_or(0).saturating_add(self.limit())),
            },
        )
    }

    pub fn cut<T>(self, all: impl IntoIterator<Item = T>) -> (Vec<T>, More) {
        self.finish(
            all.into_iter()
                .skip(self.offset.unwrap_or(0) as usize)
                .take(self.limit() as usize + 1)
                .collect(),
        )
    }
}

/// Declares the result of a list operation, made from a page's items and its [`More`].
macro_rules! page {
    ($name:ident { $field:ident: $item:ty }) => {
        #[derive(serde::Serialize, schemars::JsonSchema)]
        pub struct $name {
            pub $field: Vec<$item>,
            #[serde(flatten)]
            more: $crate::platform::lists::More,
        }

        impl From<(Vec<$item>, $crate::platform::lists::More)> for $name {
            fn from(($field, more): (Vec<$item>, $crate::platform::lists::More)) -> Self {
                Self { $field, more }
            }
        }
    };
}
pub(crate) use page;

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
pub struct InProject {
    pub project_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ListInProject {
    pub project_id: Option<String>,
    #[serde(flatten)]
    pub paging: Paging,
}

#[derive(Deserialize, JsonSchema)]
pub struct RemoveKey {
    pub project_id: Option<String>,
    pub key: String,
    /// Show what would go, and change nothing.
    #[serde(default)]
    pub plan_only: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Removed {
    /// False with `plan_only`.
    pub deleted: bool,
    pub affected: Vec<String>,
}
