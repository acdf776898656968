//! Queries on the store. Each is written once, in the SQL that SQLite and PostgreSQL share, over
//! columns that are `TEXT` or `BIGINT`.

use runcell_sdk::{Code, Failure, Result, json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub const ROWS_PER_STATEMENT: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Param {
    Null,
    Integer(i64),
    Text(String),
}

impl Param {
    /// The variant of an enum, by the name that it is read back from.
    pub fn name(variant: &impl Serialize) -> Self {
        json::value(variant).as_str().to_param()
    }

    /// For a column that holds JSON as text. See [`json_text`].
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::Text(serde_json::to_string(value)?))
    }
}

pub trait ToParam {
    fn to_param(&self) -> Param;
}

impl ToParam for Param {
    fn to_param(&self) -> Param {
        self.clone()
    }
}

impl ToParam for str {
    fn to_param(&self) -> Param {
        Param::Text(self.to_owned())
    }
}

impl ToParam for String {
    fn to_param(&self) -> Param {
        self.as_str().to_param()
    }
}

impl<T: ToParam + ?Sized> ToParam for &T {
    fn to_param(&self) -> Param {
        T::to_param(self)
    }
}

impl<T: ToParam> ToParam for Option<T> {
    fn to_param(&self) -> Param {
        self.as_ref().map_or(Param::Null, T::to_param)
    }
}

macro_rules! integers {
    ($($kind:ty),*) => {$(
        impl ToParam for $kind {
            fn to_param(&self) -> Param {
                i64::try_from(*self).map_or(Param::Null, Param::Integer)
            }
        }
    )*};
}

integers!(bool, u32, u64, usize, i64);

/// The values of `$1`, `$2` and so on.
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::ToParam::to_param(&$value)),*] };
}

pub trait Connection {
    /// Each row as an object.
    fn rows(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Value>>;

    /// Returns how many rows changed.
    fn execute(&mut self, sql: &str, params: Vec<Param>) -> Result<u64>;

    fn batch(&mut self, sql: &str) -> Result<()>;
    /// Follows each transaction.
    fn tidy(&mut self, _outcome: &Result<()>) {}
}

pub type Db<'a> = &'a mut (dyn Connection + 'static);

impl dyn Connection {
    /// As [`execute`](Connection::execute), where the count is of no interest.
    pub fn write(&mut self, sql: &str, params: Vec<Param>) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    pub fn all<T: DeserializeOwned>(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<T>> {
        Ok(serde_json::from_value(self.rows(sql, params)?.into())?)
    }

    pub fn one<T: DeserializeOwned>(&mut self, sql: &str, params: Vec<Param>) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.into_iter().next())
    }

    /// The first column of each row.
    pub fn column<T: DeserializeOwned>(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<T>> {
        let first = |mut row: Value| Some(row.as_object_mut()?.values_mut().next()?.take());
        let column = self.rows(sql, params)?.into_iter().filter_map(first);
        Ok(serde_json::from_value(column.collect())?)
    }

    pub fn value<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Option<T>> {
        let column = self.column::<Option<T>>(sql, params)?;
        Ok(column.into_iter().next().flatten())
    }

    /// For a `SELECT COUNT(*)`.
    pub fn count(&mut self, sql: &str, params: Vec<Param>) -> Result<u64> {
        Ok(self.value(sql, params)?.unwrap_or(0))
    }

    /// Runs `sql` for some of `items` at a time. `{}` becomes a placeholder for each of them, after
    /// those of `params`.
    pub fn in_batches<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        params: Vec<Param>,
        items: &[impl ToParam],
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        for batch in items.chunks(ROWS_PER_STATEMENT) {
            let numbers = params.len() + 1..=params.len() + batch.len();
            let marks = Vec::from_iter(numbers.map(|number| format!("${number}")));
            let all = params
                .iter()
                .cloned()
                .chain(batch.iter().map(ToParam::to_param));
            rows.extend(self.all(&sql.replace("{}", &marks.join(",")), all.collect())?);
        }
        Ok(rows)
    }

    pub fn setting(&mut self, name: &str) -> Result<Option<String>> {
        self.value("SELECT value FROM settings WHERE name = $1", params![name])
    }

    pub fn set_setting(&mut self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO settings (name, value) VALUES ($1, $2)
            ON CONFLICT (name) DO UPDATE SET value = $2";
        self.write(sql, params![name, value])
    }
}

/// Reads a column that holds JSON as text.
pub fn json_text<'de, D: Deserializer<'de>, T: DeserializeOwned>(column: D) -> Result<T, D::Error> {
    let text = Option::<String>::deserialize(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null")).map_err(serde::de::Error::custom)
}

pub fn busy(cause: &str) -> Failure {
    Failure::new(
        Code::DatabaseBusy,
        format!("The database is busy ({cause}), and nothing was changed."),
    )
    .retry("The request is not at fault. Make it again in a moment.")
}
