//! The operations about the caller and their org: `r.orgs` and `r.approvals`.

use std::sync::Arc;

use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::{
    Authenticator, Caller, Context, Declaration, Deed, Failure, GateHandle, Nothing, Operation,
    Proof, Result, bind,
};
use runcell_store::approvals::{Approval, ApprovalId, Approvals, Status};
use runcell_store::identity::{self, Membership, Role};
use runcell_store::lists::Paging;
use runcell_store::{Db, LazyStore, page};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::run402::wallet::Wallet;

pub fn operations(approvals: &Approvals, gate: &GateHandle) -> Vec<Operation> {
    let store = &approvals.store;
    let approvals = &Arc::new(approvals.clone());
    let decider = &Arc::new(Decider {
        approvals: Arc::clone(approvals),
        gate: gate.clone(),
    });
    vec![
        Declaration::new(
            Read,
            "orgs.whoami",
            &[],
            "Get who you are signed in as, and your orgs and roles",
        )
        .without_org()
        .returns(bind(store, whoami)),
        Declaration::new(Read, "orgs.list", &[], "List the orgs that you belong to")
            .without_org()
            .returns(bind(store, list_orgs)),
        Declaration::new(
            Write,
            "orgs.setDisplayName",
            &["name"],
            "Set your display name",
        )
        .returns(bind(store, rename)),
        Declaration::new(
            Read,
            "approvals.list",
            &[],
            "List the calls that wait for a person's approval",
        )
        .returns(bind(approvals, list_approvals)),
        Declaration::new(
            Write,
            "approvals.decide",
            &["approval_id"],
            "Approve or reject a call that waits",
        )
        .for_people()
        .returns(bind(decider, decide)),
    ]
}

#[derive(Serialize, JsonSchema)]
pub struct Whoami {
    principal: Named,
    memberships: Vec<Membership>,
    /// The org of this request.
    org_id: Option<String>,
    active_authenticator: Option<Named>,
    linked_identities: Vec<Named>,
    /// `none`: nobody signs in to runcell through a browser.
    session_grade: &'static str,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Named {
    id: String,
    #[serde(rename = "type")]
    kind: &'static str,
    display_name: Option<String>,
}

impl Named {
    fn of(Authenticator { proof, id }: &Authenticator) -> Self {
        let kind = match proof {
            Proof::Token => "token",
            Proof::Wallet => "wallet",
            Proof::Key => "key",
            Proof::Oidc => "oidc",
        };
        Self {
            id: id.clone(),
            kind,
            display_name: None,
        }
    }
}

async fn whoami(store: Arc<LazyStore>, _: Nothing, context: Arc<Context>) -> Result<Whoami> {
    let caller = Arc::clone(&context.caller);
    let wallet = Wallet::load(&store.home)?.filter(|_| !caller.remote);
    let wallet = wallet.map(|wallet| Named {
        id: wallet.address(),
        kind: "wallet",
        display_name: Some(wallet.label),
    });
    let active = caller.authenticator.as_ref().map(Named::of);
    let read = move |db: Db<'_>| {
        let principal = Named {
            id: caller.principal.clone(),
            kind: active.as_ref().map_or("local", |active| active.kind),
            display_name: identity::display_name(db, &caller.principal)?,
        };
        let memberships = match caller.remote {
            true => identity::memberships(db, &caller.principal)?,
            false => caller
                .org
                .iter()
                .map(|org| Membership::new(org, Role::Admin))
                .collect(),
        };
        Ok(Whoami {
            principal,
            memberships,
            org_id: caller.org.clone(),
            linked_identities: active.iter().cloned().chain(wallet).collect(),
            active_authenticator: active,
            session_grade: "none",
        })
    };
    store.open().await?.run(read).await
}

#[derive(Deserialize, JsonSchema)]
struct ListOrgs {
    /// Part of a name.
    #[serde(default)]
    query: String,
    #[serde(flatten)]
    paging: Paging,
}

page!(Orgs { orgs: Membership });

async fn list_orgs(store: Arc<LazyStore>, input: ListOrgs, context: Arc<Context>) -> Result<Orgs> {
    let mut orgs = whoami(store, Nothing {}, context).await?.memberships;
    orgs.retain(|org| org.org_id.contains(&input.query.to_lowercase()));
    Ok(input.paging.cut(orgs).into())
}

#[derive(Deserialize, JsonSchema)]
struct Rename {
    #[schemars(length(min = 1, max = 100))]
    name: String,
}

async fn rename(
    store: Arc<LazyStore>,
    Rename { name }: Rename,
    context: Arc<Context>,
) -> Result<Whoami> {
    if name.contains(char::is_control) {
        return Err(Failure::invalid_argument(
            "name",
            "it must be one line of text.",
        ));
    }
    identity::set_display_name(store.open().await?, &context.caller.principal, &name).await?;
    whoami(store, Nothing {}, context).await
}

page!(Waiting {
    approvals: Approval
});

async fn list_approvals(
    approvals: Arc<Approvals>,
    paging: Paging,
    context: Arc<Context>,
) -> Result<Waiting> {
    Ok(approvals.pending(&context.caller, paging).await?.into())
}

#[derive(Deserialize, JsonSchema)]
struct Decide {
    approval_id: ApprovalId,
    approve: bool,
}

struct Decider {
    approvals: Arc<Approvals>,
    gate: GateHandle,
}

async fn decide(decider: Arc<Decider>, input: Decide, context: Arc<Context>) -> Result<Approval> {
    let (status, verdict) = match input.approve {
        true => (Status::Approved, "approved"),
        false => (Status::Rejected, "rejected"),
    };
    let Decider { approvals, gate } = &*decider;
    let approval = approvals
        .decide(Arc::clone(&context.caller), input.approval_id, status)
        .await?;
    let in_its_run = Caller {
        run: approval.run_id.clone(),
        ..Caller::clone(&context.caller)
    };
    let deed = Deed {
        caller: &in_its_run,
        path: &approval.operation,
        subject: Some(&approval.id),
    };
    gate.get()?.note(&deed, verdict);
    Ok(approval)
}
