//! Pages lists from a service in memory, in styles that are put together at random.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};
use url::Url;

use super::slots::Slots;
use super::{Description, Fetch, Pages, Position, Timing};
use crate::schema::Shape;
use crate::{Failure, Head, Reply};

const URL: &str = "https://api.test/v1/things";

/// How a service is told where to start, and how it says where to go on.
#[derive(Debug, Clone, Copy)]
enum Way {
    /// The parameter, and the number of the first item.
    Offset(&'static str, usize),
    /// The parameter, and the number of the first page.
    Page(&'static str, usize),
    /// The parameter, and the path of the field. One that starts with `x-` is a header.
    Token(&'static str, &'static str),
    /// The path of the field.
    Link(&'static str),
    /// The parameter, and whether the item that it names comes again.
    LastId(&'static str, bool),
}

const USUAL_WAYS: [Way; 27] = [
    Way::Offset("offset", 0),
    Way::Offset("$skip", 0),
    Way::Offset("startIndex", 1),
    Way::Offset("startAt", 0),
    Way::Page("page", 1),
    Way::Page("page", 0),
    Way::Page("page[number]", 1),
    Way::Page("pageNo", 1),
    Way::Token("pageToken", "nextPageToken"),
    Way::Token("NextToken", "NextToken"),
    Way::Token("start_cursor", "next_cursor"),
    Way::Token("cursor", "response_metadata/next_cursor"),
    Way::Token("cursor", "meta/cursors/next"),
    Way::Token("after", "paging/next/after"),
    Way::Token("after", "pageInfo/endCursor"),
    Way::Token("continue", "metadata/continue"),
    Way::Token("Marker", "NextMarker"),
    Way::Token("offset", "offset"),
    Way::Token("continuation", "x-ms-continuation"),
    Way::Token("pageToken", "resume"),
    Way::Link("link"),
    Way::Link("next"),
    Way::Link("@odata.nextLink"),
    Way::Link("_links/next/href"),
    Way::LastId("starting_after", false),
    Way::LastId("since_id", false),
    Way::LastId("max_id", true),
];

/// Ways with names that mislead or say nothing. They may end in an error.
const ODD_WAYS: [Way; 9] = [
    Way::Offset("start", 0),
    Way::Offset("from", 1),
    Way::Offset("position", 0),
    Way::Page("offset", 0),
    Way::Token("bookmark_in", "bookmark_out"),
    Way::Token("resume_from", "x-resume-cursor"),
    Way::Token("since", "next_batch"),
    Way::LastId("cursor", false),
    Way::LastId("seek", false),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Row {
    Numbered,
    /// With a field that is new in each reply.
    Signed,
    Anonymous,
}

#[derive(Debug, Clone)]
struct Service {
    way: Way,
    length: usize,
    page_size: usize,
    row: Row,
    /// Where the list is. Without one it is the body, if nothing else has to be there.
    list: Option<&'static str>,
    total: Option<&'static str>,
    flag: Option<&'static str>,
    /// Whether the last page has null, or nothing, in place of the next.
    ends_in_null: bool,
    takes_limit: bool,
}

fn services(ways: &'static [Way]) -> impl Strategy<Value = Service> {
    let lists = [
        None,
        Some("data"),
        Some("things"),
        Some("result/rows"),
        Some("_embedded/x"),
    ];
    let totals = [
        None,
        None,
        Some("total"),
        Some("meta/total_count"),
        Some("x-total-count"),
    ];
    let sizes = (0..60usize, select(&[2, 3, 7, 10, 20][..]));
    let extras = (
        select(lists.to_vec()),
        select(totals.to_vec()),
        select(vec![None, None, Some("has_more")]),
    );
    let rows = select(vec![Row::Numbered, Row::Signed, Row::Anonymous]);
    (select(ways), sizes, rows, extras, any::<[bool; 2]>()).prop_map(
        |(way, (length, page_size), row, (list, total, flag), [ends_in_null, takes_limit])| {
            Service {
                row: if matches!(way, Way::LastId(..)) {
                    Row::Numbered
                } else {
                    row
                },
                way,
                length,
                page_size,
                list,
                total,
                flag,
                ends_in_null,
                takes_limit,
            }
        },
    )
}

fn id_of(index: usize) -> String {
    format!("thing_{:x}", index * 7919 % 65_536)
}

impl Service {
    fn parameter(&self) -> (&'static str, &'static str) {
        match self.way {
            Way::Offset(name, _) | Way::Page(name, _) => (name, "integer"),
            Way::Token(name, _) | Way::LastId(name, _) => (name, "string"),
            Way::Link(_) => ("_token", "string"),
        }
    }

    /// `None` for a value that it does not know.
    fn start(&self, given: &Value) -> Option<usize> {
        let number = || given.as_u64().map(|number| number as usize);
        match self.way {
            _ if given.is_null() => Some(0),
            Way::Offset(_, first) => Some(number()?.saturating_sub(first)),
            Way::Page(_, first) => Some(number()?.saturating_sub(first) * self.page_size),
            Way::Token(..) | Way::Link(_) => given.as_str()?.strip_prefix("at-")?.parse().ok(),
            Way::LastId(_, is_included) => {
                let index = (0..self.length).find(|&index| *given == id_of(index))?;
                Some(index + usize::from(!is_included))
            }
        }
    }

    fn answer(&self, position: &Position) -> Result<Reply, Failure> {
        let (name, _) = self.parameter();
        let given = match position {
            Position::Link(url) => url.query_pairs().map(|(_, value)| value.into()).next(),
            Position::Id(_, id) => Some(id.clone()),
            Position::Values(values) => values
                .iter()
                .find(|(path, _)| path[1] == name)
                .map(|(_, value)| value.clone()),
        };
        let refusal = || Failure::new(crate::Code::Http(400), "").with("status", 400);
        let start = self.start(&given.unwrap_or_default()).ok_or_else(refusal)?;
        let end = (start + self.page_size).min(self.length);
        let row = |index| match self.row {
            Row::Numbered => json!({ "id": id_of(index), "index": index }),
            Row::Signed => json!({ "id": index, "index": index, "url": format!("{position:?}") }),
            Row::Anonymous => json!({ "index": index }),
        };
        let rows: Value = (start..end).map(row).collect();

        let mut body = json!({});
        let mut headers = HeaderMap::new();
        let mut put = |path: &'static str, value: Value| match (path, value) {
            ("link", Value::String(url)) => {
                drop(headers.insert(path, format!("<{url}>; rel=next").parse().unwrap()))
            }
            (_, Value::Null) if path == "link" || path.starts_with("x-") || !self.ends_in_null => {}
            (_, value) if path.starts_with("x-") => {
                drop(headers.insert(path, value.to_string().trim_matches('"').parse().unwrap()))
            }
            (_, value) => {
                *path
                    .split('/')
                    .fold(&mut body, |place, key| &mut place[key]) = value
            }
        };
        let token = (end < self.length).then(|| format!("at-{end}"));
        match self.way {
            Way::Token(_, field) => put(field, token.into()),
            Way::Link(field) => put(
                field,
                token.map(|token| format!("{URL}?_token={token}")).into(),
            ),
            _ => {}
        }
        self.total.inspect(|path| put(path, self.length.into()));
        self.flag
            .inspect(|path| put(path, (end < self.length).into()));
        let is_in_body = |path: &str| path != "link" && !path.starts_with("x-");
        let needs_object =
            matches!(self.way, Way::Token(_, path) | Way::Link(path) if is_in_body(path));
        match self.list {
            None if !needs_object && self.flag.is_none() && !self.total.is_some_and(is_in_body) => {
                body = rows
            }
            list => put(list.unwrap_or("items"), rows),
        }
        let head = Head {
            url: Url::parse(URL).unwrap(),
            headers,
        };
        Ok(Reply {
            head: Some(Arc::new(head)),
            ..Reply::json(&body)?
        })
    }

    /// The index of each item that `r.paginate` gives.
    fn read(&self) -> Result<Vec<usize>, Failure> {
        let (name, kind) = self.parameter();
        let mut properties = Map::from_iter([(name.to_owned(), json!({ "type": kind }))]);
        if self.takes_limit {
            properties.insert("limit".into(), json!({ "type": "integer" }));
        }
        let shape = Shape::standalone(json!({ "properties": properties }), None);
        let description = Description::of(
            "r.api.listThings",
            "/things",
            Slots::new(&shape, None, &json!({})),
        );
        let mut pages = Pages::new(description, Arc::new(self.clone()));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        let mut indexes = Vec::new();
        while let Some(page) = runtime.block_on(pages.next())? {
            let page: Value = page.parse()?;
            let path = page["list"].as_array().into_iter().flatten();
            let list = path.fold(&page["body"], |place, key| &place[key.as_str().unwrap()]);
            let items = list
                .as_array()
                .into_iter()
                .flatten()
                .skip(page["repeated"].as_u64().unwrap() as usize);
            indexes.extend(items.map(|item| item["index"].as_u64().unwrap() as usize));
            assert!(indexes.len() < 1000, "it does not end");
        }
        Ok(indexes)
    }
}

impl Fetch for Service {
    fn page(&self, position: Position, _: Timing) -> BoxFuture<'static, Result<Reply, Failure>> {
        Box::pin(std::future::ready(self.answer(&position)))
    }

    fn writes(&self) -> u64 {
        0
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_list_in_a_usual_style_comes_whole(service in services(&USUAL_WAYS)) {
        // One page that may be full, with nothing to show that it is the last, is rightly an error.
        let is_one_page = (1..=service.page_size).contains(&service.length);
        let is_silent = is_one_page && service.flag.is_none() && service.total.is_none();
        match service.read() {
            Err(failure) if is_silent => prop_assert!(failure.message.contains("cannot tell"), "{failure}"),
            outcome => prop_assert_eq!(outcome, Ok((0..service.length).collect())),
        }
    }

    #[test]
    fn a_list_in_an_odd_style_is_whole_or_an_error(service in services(&ODD_WAYS)) {
        match service.read() {
            Ok(indexes) => prop_assert_eq!(indexes, Vec::from_iter(0..service.length)),
            Err(failure) => prop_assert!(failure.message.contains("next: (page, args)"), "{failure}"),
        }
    }
}
