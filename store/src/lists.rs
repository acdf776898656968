//! The pages in which built-in operations give their lists.

use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Db, Param, Store};

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct Paging {
    /// 20 by default.
    #[schemars(range(min = 1, max = 100))]
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct More {
    has_more: bool,
    next_offset: Option<u32>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub more: More,
}

impl<T> Page<T> {
    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(change).collect(),
            more: self.more,
        }
    }
}

impl Paging {
    fn limit(self) -> u32 {
        self.limit.unwrap_or(20)
    }

    fn offset(self) -> u32 {
        self.offset.unwrap_or(0)
    }

    /// A page of the rows of `sql`, which must put them in order.
    pub async fn select<T: DeserializeOwned + Send + 'static>(
        self,
        store: &Store,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Page<T>> {
        let sql = sql.to_owned();
        store.run(move |db| self.select_in(db, &sql, params)).await
    }

    pub fn select_in<T: DeserializeOwned>(
        self,
        db: Db<'_>,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Page<T>> {
        let sql = format!("{sql} LIMIT {} OFFSET {}", self.limit() + 1, self.offset());
        Ok(self.finish(db.all(&sql, params)?))
    }

    pub fn cut<T>(self, all: impl IntoIterator<Item = T>) -> Page<T> {
        let rest = all.into_iter().skip(self.offset() as usize);
        self.finish(rest.take(self.limit() as usize + 1).collect())
    }

    /// Takes one item more than the page, which tells whether there are more.
    fn finish<T>(self, mut items: Vec<T>) -> Page<T> {
        let has_more = items.len() > self.limit() as usize;
        items.truncate(self.limit() as usize);
        let next_offset = has_more.then(|| self.offset().saturating_add(self.limit()));
        Page {
            items,
            more: More {
                has_more,
                next_offset,
            },
        }
    }
}

/// Declares the result of a list operation, which has a [`Page`]'s items under a name of its own.
#[macro_export]
macro_rules! page {
    ($name:ident { $field:ident: $item:ty }) => {
        #[derive(serde::Serialize, schemars::JsonSchema)]
        struct $name {
            $field: Vec<$item>,
            #[serde(flatten)]
            more: $crate::lists::More,
        }

        impl From<$crate::lists::Page<$item>> for $name {
            fn from(page: $crate::lists::Page<$item>) -> Self {
                Self {
                    $field: page.items,
                    more: page.more,
                }
            }
        }
    };
}
