//! Calls on a small shop, whose operations note that they ran.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::*;
use crate::{Approver, Channel, Declaration, Scope, Writes, lock};

static SHOP: Scope = Scope {
    name: "shop",
    argument: "shop_id",
    namespace: "shops",
};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Input {
    shop_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
}

type Log = Arc<Mutex<Vec<String>>>;

struct Audit(Log);

impl Authority for Audit {
    fn admit(&self, _: &Caller, _: &Operation) -> Result<(), Failure> {
        Ok(())
    }

    fn announce(&self, _: &Deed<'_>, _: Effect) -> Result<(), Failure> {
        Ok(())
    }

    fn record(&self, Deed { path, .. }: &Deed<'_>, outcome: &str) {
        lock(&self.0).push(format!("{path} {outcome}"));
    }

    fn how_to_allow_writes(&self, _: &Caller) -> String {
        String::new()
    }

    fn how_to_show_writes(&self, _: &Caller, _: &str) -> String {
        String::new()
    }

    fn command(&self, path: &str, _: &Value) -> String {
        format!("call {path}")
    }
}

/// Gives one answer to every question, and keeps what it was shown.
struct Person {
    agrees: bool,
    shown: Mutex<Vec<Value>>,
}

impl Approver for Person {
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<(), Failure>> {
        lock(&self.shown).push(ask.detail);
        let answer = self.agrees.then_some(());
        let answer = answer.ok_or_else(|| Failure::new(Code::ApprovalRejected, "No."));
        Box::pin(std::future::ready(answer))
    }
}

struct Shop {
    gate: Gate,
    ran: Log,
    audit: Log,
}

fn catalog(ran: &Log) -> Catalog {
    let declare = |effect, path| Declaration::new(effect, path, &["shop_id"], "").within(&SHOP);
    let echoing = |declaration: Declaration| {
        let ran = Arc::clone(ran);
        declaration.returns(move |input: Input, _| {
            lock(&ran).push(input.shop_id.clone());
            std::future::ready(Ok(input))
        })
    };
    let operations = [
        declare(Effect::Read, "orders.list"),
        declare(Effect::Write, "orders.create"),
        declare(Effect::Destructive, "orders.purge").when("dry_run", Effect::Read),
        declare(Effect::Read, "keys.show").secrecy(Secrecy::Returns),
        declare(Effect::Write, "keys.set").secrecy(Secrecy::Takes("text")),
    ];
    let mut operations = Vec::from(operations.map(echoing));
    let endless = |_: Input, _| std::future::pending::<Result<bool, Failure>>();
    operations.push(declare(Effect::Write, "orders.hang").returns(endless));
    let shared = config::Shared {
        vault: None,
        redactor: Redactor::default(),
        cache: Default::default(),
        reply_bytes: 1 << 20,
    };
    Catalog::new(operations, Arc::new(shared))
}

fn context(writes: Writes, channel: Channel) -> Context {
    let caller = Caller::local("tester", "acme", writes, channel);
    Context::new(Arc::new(caller), Duration::from_secs(60))
}

fn reader() -> Arc<Context> {
    Arc::new(context(Writes::None, Channel::Agent))
}

fn writer() -> Arc<Context> {
    Arc::new(context(Writes::All, Channel::Agent))
}

fn watched_by(agrees: bool) -> (Arc<Context>, Arc<Person>) {
    let shown = Mutex::default();
    let person = Arc::new(Person { agrees, shown });
    let mut context = context(Writes::All, Channel::Agent);
    context.approver = Some(person.clone());
    (Arc::new(context), person)
}

impl Shop {
    fn under(policy: Value) -> Result<Self, Failure> {
        let ran = Log::default();
        let audit = Log::default();
        let policy = serde_json::from_value(policy)?;
        let gate = Gate::new(catalog(&ran), &policy, Audit(Arc::clone(&audit)))?;
        Ok(Self { gate, ran, audit })
    }

    fn new() -> Self {
        Self::under(json!({})).unwrap()
    }

    /// As a snippet's `r.<path>("s1", fields)`.
    async fn call(
        &self,
        context: &Arc<Context>,
        path: &str,
        fields: Value,
    ) -> Result<Value, Failure> {
        let mut call = Call::to(path);
        call.arguments = Arguments::Listed(vec!["s1".into(), fields]);
        self.gate.request(context, call).await
    }

    /// Expects a failure, and that nothing ran.
    async fn refusal(&self, context: &Arc<Context>, path: &str, fields: Value) -> Failure {
        let before = lock(&self.ran).len();
        let failure = self.call(context, path, fields).await.unwrap_err();
        assert_eq!(lock(&self.ran).len(), before, "{path} ran");
        failure
    }
}

#[tokio::test]
async fn a_reader_reads_and_cannot_write() {
    let shop = Shop::new();
    let listed = shop.call(&reader(), "orders.list", json!({})).await;
    assert_eq!(listed.unwrap(), json!({ "shop_id": "s1" }));
    let failure = shop.refusal(&reader(), "orders.create", json!({})).await;
    assert_eq!(failure.code, Code::WriteNotAllowed);
}

#[tokio::test]
async fn only_true_confirms_a_destructive_call() {
    let shop = Shop::new();
    for confirm in [json!(null), json!(false), json!("yes"), json!(1)] {
        let fields = json!({ "confirm": confirm });
        let failure = shop.refusal(&writer(), "orders.purge", fields).await;
        assert_eq!(failure.code, Code::ConfirmRequired);
    }
    let confirmed = json!({ "confirm": true });
    assert!(
        shop.call(&writer(), "orders.purge", confirmed)
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn a_dry_run_is_a_read_and_its_absence_is_not() {
    let shop = Shop::under(json!({ "ask": ["orders.purge"] })).unwrap();
    let dry = json!({ "dry_run": true });
    assert!(shop.call(&reader(), "orders.purge", dry).await.is_ok());
    let real = json!({ "dry_run": false, "confirm": true });
    let failure = shop.refusal(&reader(), "orders.purge", real).await;
    assert_eq!(failure.code, Code::WriteNotAllowed);
}

#[tokio::test]
async fn a_denial_holds_through_a_scope_and_hides_the_operation() {
    let shop = Shop::under(json!({ "deny": ["orders.l*"] })).unwrap();
    for path in ["orders.list", "shop.orders.list"] {
        let failure = shop.refusal(&writer(), path, json!({})).await;
        assert_eq!(failure.code, Code::PolicyDenied);
    }
    let operations = &shop.gate.catalog.built_in.operations;
    let hidden = operations
        .iter()
        .filter(|one| !shop.gate.is_visible(&writer().caller, one));
    assert_eq!(Vec::from_iter(hidden.map(|one| &one.path)), ["orders.list"]);
}

#[test]
fn a_policy_line_that_matches_nothing_is_an_error_with_the_likely_path() {
    let failure = Shop::under(json!({ "deny": ["orders.purg"] }))
        .err()
        .unwrap();
    assert_eq!(failure.code, Code::InvalidConfig);
    assert!(failure.message.contains("`orders.purge`?"), "{failure}");
}

#[tokio::test]
async fn a_policy_cannot_make_a_read_of_what_is_declared_destructive() {
    let shop = Shop::under(json!({ "read": ["orders.*"] })).unwrap();
    assert!(
        shop.call(&reader(), "orders.create", json!({}))
            .await
            .is_ok()
    );
    let failure = shop
        .refusal(&reader(), "orders.purge", json!({ "confirm": true }))
        .await;
    assert_eq!(failure.code, Code::WriteNotAllowed);
}

#[tokio::test]
async fn a_scope_gives_the_first_argument() {
    let call = json!({ "path": ["shop", "orders", "list"], "args": [], "bound": "s2" });
    let call = serde_json::from_value(call).unwrap();
    let listed: Value = Shop::new().gate.request(&reader(), call).await.unwrap();
    assert_eq!(listed, json!({ "shop_id": "s2" }));
}

#[tokio::test]
async fn a_mistyped_path_or_argument_is_named() {
    let shop = Shop::new();
    let path = shop.refusal(&reader(), "orders.lst", json!({})).await;
    let name = shop
        .refusal(&reader(), "orders.list", json!({ "txt": "" }))
        .await;
    let kind = shop
        .refusal(&reader(), "orders.list", json!({ "text": 1 }))
        .await;
    insta::assert_json_snapshot!([path, name, kind]);
}

#[tokio::test]
async fn a_call_that_asks_runs_only_after_a_yes() {
    let shop = Shop::under(json!({ "ask": ["orders.create"] })).unwrap();
    let unattended = shop.refusal(&writer(), "orders.create", json!({})).await;
    assert_eq!(unattended.code, Code::ApprovalRequired);
    let rejected = shop
        .refusal(&watched_by(false).0, "orders.create", json!({}))
        .await;
    assert_eq!(rejected.code, Code::ApprovalRejected);
    assert!(
        shop.call(&watched_by(true).0, "orders.create", json!({}))
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn nobody_is_asked_about_a_call_that_would_be_refused() {
    let shop = Shop::under(json!({ "ask": ["orders.*"] })).unwrap();
    let (context, person) = watched_by(true);
    shop.refusal(&context, "orders.purge", json!({})).await;
    shop.refusal(&context, "orders.create", json!({ "text": 1 }))
        .await;
    assert!(lock(&person.shown).is_empty());
}

#[tokio::test]
async fn whoever_approves_a_secret_does_not_see_it() {
    let shop = Shop::under(json!({ "ask": ["keys.set"] })).unwrap();
    let (context, person) = watched_by(true);
    let fields = json!({ "text": "a-secret-value" });
    shop.call(&context, "keys.set", fields).await.unwrap();
    let shown = json!({ "shop_id": "s1", "text": Redactor::MARKER });
    assert_eq!(*lock(&person.shown), [shown]);
}

#[tokio::test]
async fn a_secret_goes_to_a_person_and_to_no_agent() {
    let shop = Shop::new();
    for channel in [Channel::Agent, Channel::Proxy, Channel::Function] {
        let agent = Arc::new(context(Writes::All, channel));
        let failure = shop.refusal(&agent, "keys.show", json!({})).await;
        assert_eq!(failure.code, Code::SecretRequiresCli);
        assert_eq!(failure.next_actions[0].command(), Some("call keys.show"));
    }
    let person = Arc::new(context(Writes::None, Channel::Terminal));
    assert!(shop.call(&person, "keys.show", json!({})).await.is_ok());
}

#[tokio::test]
async fn a_credential_is_taken_out_of_a_reply_and_its_marker_is_never_written_back() {
    let shop = Shop::new();
    shop.gate.redactor().add("a-long-credential");
    let fields = json!({ "text": "key=a-long-credential" });
    let read = shop.call(&reader(), "orders.list", fields).await.unwrap();
    assert_eq!(read["text"], format!("key={}", Redactor::MARKER));
    let failure = shop.refusal(&writer(), "orders.create", read).await;
    assert_eq!(failure.code, Code::InvalidArgument);
}

#[tokio::test]
async fn every_call_is_recorded_under_its_own_path_however_it_ends() {
    let shop = Shop::new();
    shop.call(&reader(), "orders.list", json!({}))
        .await
        .unwrap();
    shop.refusal(&reader(), "shop.orders.create", json!({}))
        .await;
    let hurried = Arc::new(Context::new(Arc::clone(&writer().caller), Duration::ZERO));
    let overdue = shop.refusal(&hurried, "orders.hang", json!({})).await;
    assert_eq!(overdue.code, Code::OutcomeUnknown);
    let records = [
        "orders.list ok",
        "orders.create WRITE_NOT_ALLOWED",
        "orders.hang OUTCOME_UNKNOWN",
    ];
    assert_eq!(*lock(&shop.audit), records);
}
