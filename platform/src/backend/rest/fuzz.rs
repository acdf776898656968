//! What the fuzzer and the property test ask of any request.

use std::sync::LazyLock;

use axum::http::Method;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::catalog::{Catalog, Reach};
use super::plan::Ask;
use super::wishes::{Returning, Wishes};

/// No name in the catalog has it, so in a statement it came from the request.
const TAINT: char = 'Q';

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    serde_json::from_str(include_str!("fuzz.json")).expect("the sample is a catalog")
});

/// Returns how many kinds of request accept the query. Each of those must give one statement, with
/// the request's own text only in quoted names, and with nothing of a table that is not exposed.
pub fn query(query: &str) -> usize {
    let wishes = Wishes {
        returning: Returning::Rows,
        counts: true,
        ..Wishes::default()
    };
    let reach = Reach {
        catalog: &CATALOG,
        has_all: false,
    };
    let requests = [
        (Method::GET, "a"),
        (Method::PATCH, "a"),
        (Method::GET, "rpc/f"),
    ];
    let plans = requests.iter().filter_map(|(method, path)| {
        let ask = Ask {
            method,
            path,
            query,
            body: r#"{"id":1}"#,
            wishes: &wishes,
        };
        ask.plan(reach).ok()
    });
    plans
        .inspect(|plan| check(&plan.sql, plan.params.len()))
        .count()
}

fn check(sql: &str, params: usize) {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize();
    let tokens = tokens.expect("each quote is closed");
    let mut depth = 0_usize;
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Token::Word(word) if word.quote_style.is_some() => {
                let is_table = tokens[at - 2].to_string() == "public";
                assert!(!(is_table && word.value == "dark"), "{sql}");
            }
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.checked_sub(1).expect("each bracket was opened"),
            other => assert!(!other.to_string().contains([TAINT, ';']), "{sql}"),
        }
    }
    assert_eq!(depth, 0, "{sql}");
    // PostgreSQL refuses a parameter that a statement does not use.
    for number in 1..=params {
        assert!(
            tokens.contains(&Token::Placeholder(format!("${number}"))),
            "{sql}"
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const NAME: &str = r#"(id|doc|a_id|dark|Q|"Q\\"; --"|doc->>Q|doc->"Q'")"#;
    const TEST: &str =
        r#"(not\.)?(eq\.Q'|in\.\(Q,"Q\\""\)|is\.null|fts\(Q\)\.Q|like\(any\)\.\{Q\})"#;

    fn queries() -> impl Strategy<Value = String> {
        let value = format!(r"({NAME}:)?{NAME}(::(text|Q))?(\.sum\(\))?");
        let item = format!(r"(\*|{value}|({NAME}:)?(b|dark)(!inner)?\({value}(,a\(\*\))?\))");
        let parameter =
            format!(r"(b\.)?({NAME}={TEST}|or=\({NAME}\.{TEST}\)|order={NAME}\.desc|limit=[0-9Q])");
        let pattern = format!("select={item}(,{item})?(&{parameter}){{0,2}}");
        proptest::string::string_regex(&pattern).expect("it is a pattern")
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_a_request_says_stays_a_name_or_a_parameter(query in queries()) {
            super::query(&query);
        }
    }

    #[test]
    fn deep_nesting_is_refused_and_not_followed() {
        let nested = |depth| format!("or=({}id.eq.1{})", "and(".repeat(depth), ")".repeat(depth));
        assert_eq!(super::query(&nested(12)), 3);
        assert_eq!(super::query(&nested(20_000)), 0);
        assert_eq!(
            super::query(&format!("select={}", "b(a(".repeat(20_000))),
            0
        );
    }
}
