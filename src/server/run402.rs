//! Calls by Run402's routes: its names for our arguments, and the shape of its lists.

use std::sync::Arc;

use axum::http::Method;
use runcell_sdk::{Call, Caller, Code, Failure, Reply, Result, Writes};
use serde_json::{Map, Value};

use super::Server;
use crate::run402::routes::Route;

/// Their names for arguments, and ours.
const NAMES: [(&str, &str); 3] = [
    ("project", "project_id"),
    ("after", "offset"),
    ("cursor", "offset"),
];
/// The lists that Run402's clients read in one request, and the field that each is under.
const UNPAGED: [(&str, &str); 2] = [("secrets.list", "secrets"), ("functions.list", "functions")];

type Fields = Map<String, Value>;

pub async fn call(
    server: &Server,
    caller: &Arc<Caller>,
    route: &Route,
    mut arguments: Fields,
) -> Result<Reply> {
    translate(route, caller, &mut arguments)?;
    let is_paged = arguments.contains_key("limit");
    let call = Call::named(&route.operation, arguments);
    if route.method != Method::GET {
        return server.call(caller, call).await;
    }
    let reply = server.call(caller, call.clone()).await?;
    if reply.envelope.is_some() || !reply.body.starts_with(b"{") {
        return Ok(reply);
    }
    let mut page: Fields = reply.parse()?;
    if let Some((_, list)) = UNPAGED
        .iter()
        .find(|(operation, _)| *operation == route.operation && !is_paged)
    {
        let mut items = take_items(&mut page, list);
        while let Some(offset) = next_offset(&page) {
            page = server
                .call(caller, call.clone().with("offset", offset))
                .await?
                .parse()?;
            items.extend(take_items(&mut page, list));
        }
        page.insert((*list).to_owned(), items.into());
    }
    add_their_fields(&mut page);
    Reply::json(&page)
}

fn translate(route: &Route, caller: &Caller, arguments: &mut Fields) -> Result<()> {
    for (theirs, ours) in NAMES {
        if let Some(value) = arguments.shift_remove(theirs) {
            arguments.insert(ours.to_owned(), value);
        }
    }
    if let Some(org) = arguments.shift_remove("org_id")
        && caller.org.as_deref().is_some_and(|own| org != own)
    {
        let listed_by = "The X-Runcell-Org-ID header chooses the org, and /agent/v1/whoami";
        return Err(Failure::not_found(
            Code::OrgNotFound,
            "org",
            org.as_str().unwrap_or_default(),
            listed_by,
        ));
    }
    // SQL with a service key may write.
    if route.operation == "projects.sql" && caller.confined && caller.writes != Writes::None {
        arguments.entry("allow_write").or_insert(true.into());
    }
    Ok(())
}

fn next_offset(page: &Fields) -> Option<u64> {
    page.get("next_offset")?.as_u64()
}

fn take_items(page: &mut Fields, list: &str) -> Vec<Value> {
    let items = page.get_mut(list).and_then(Value::as_array_mut);
    items.map(std::mem::take).unwrap_or_default()
}

fn add_their_fields(page: &mut Fields) {
    if page.contains_key("next_offset") {
        let cursor = Value::from(next_offset(page).map(|next| next.to_string()));
        page.insert("next_cursor".into(), cursor.clone());
        page.insert("cursor".into(), cursor);
    }
    if let Some(assets) = page.get("assets").cloned() {
        page.insert("blobs".into(), assets);
    }
}
