//! The commands of a team: tokens and wallets, signing in, and approvals.

use std::process::ExitCode;

use clap::Subcommand;
use runcell_sdk::Channel;
use serde_json::{Value, json};

use super::terminal::Terminal;
use super::{Global, print, prompt, views};
use crate::gateway::login::{self, Session};
use crate::platform::identity::Role;
use crate::platform::time::Time;
use crate::wallet::{self, Wallet};
use crate::{Failure, Result, home};

#[derive(Subcommand)]
pub enum Command {
    /// Sign in to a team server with a token, from standard input or a prompt
    Login {
        /// The server, if --server does not name it
        url: Option<url::Url>,
    },
    /// Forget the token for --server, or for every server
    Logout,
    /// List and decide the calls that wait for a person
    Approvals {
        #[command(subcommand)]
        action: Approvals,
    },
    /// Create, list and revoke a server's tokens. Run this where its store is
    Tokens {
        #[command(subcommand)]
        action: Tokens,
    },
    /// Create this machine's wallet, or admit one to a server
    Wallets {
        #[command(subcommand)]
        action: Wallets,
    },
}

#[derive(Subcommand)]
pub enum Approvals {
    /// List what waits, in full
    List,
    /// Let a call go ahead
    Approve { id: String },
    /// Refuse a call
    Reject { id: String },
}

#[derive(Subcommand)]
pub enum Tokens {
    /// Print a new token, once. It needs --org, which may be repeated, and makes an org that is new
    Create {
        #[arg(long)]
        role: Role,
        /// Whose it is
        #[arg(long)]
        name: Option<String>,
        /// How long it lasts, such as 30d or 12h [default: for ever]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<jiff::Span>,
    },
    /// List the tokens and the admitted wallets
    List,
    /// Revoke a token by its id, or a wallet by its address
    Revoke { id: String },
}

#[derive(Subcommand)]
pub enum Wallets {
    /// Create this machine's wallet, unless it has one
    Create {
        #[arg(long, default_value = "default")]
        label: String,
    },
    /// Admit a wallet to the org named by --org. Run this where the server's store is
    Allow {
        address: String,
        #[arg(long)]
        role: Role,
    },
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    let report = |json: Value, text: &str| {
        if global.json {
            print::line(json)
        } else {
            print::line(text)
        }
    };
    let orgs = || {
        Some(global.org.clone())
            .filter(|orgs| !orgs.is_empty())
            .ok_or_else(|| Failure::invalid_request("Name the org with --org."))
    };
    let own_store = || match global.remote() {
        Some(_) => Err(Failure::invalid_request(
            "This works on the server's own store. Run it there, or pass --database.",
        )),
        None => global.app(false),
    };
    match command {
        Command::Login { url } => {
            let url = url.or_else(|| global.remote().cloned()).ok_or_else(|| {
                Failure::invalid_request("Name the server: runcell login --server URL")
            })?;
            let token = login::token_in_environment()
                .filter(|_| global.gateway.is_none())
                .map_or_else(|| prompt::secret("Token: "), Ok)?
                .trim()
                .to_owned();
            let terminal = Terminal::of(
                global.app_for(false, Some(&url), Some(token.as_str().into()))?,
                global,
                Channel::Terminal,
            );
            let who = terminal.call("orgs.whoami", json!({})).await?;
            let home = &terminal.tools.app.home;
            let mut sessions = login::sessions(home)?;
            sessions.insert(
                url.origin().ascii_serialization(),
                Session {
                    token,
                    org: global.org.last().cloned(),
                },
            );
            login::save(home, &sessions)?;
            report(who, &format!("Signed in to {url}."));
        }
        Command::Logout => {
            let home = home::open()?;
            let only = global
                .remote()
                .map(|url| url.origin().ascii_serialization());
            let mut sessions = login::sessions(&home)?;
            sessions.retain(|origin, _| only.as_ref().is_some_and(|only| only != origin));
            login::save(&home, &sessions)?;
            report(json!({ "signed_out": true }), "Signed out.");
        }
        Command::Approvals { action } => {
            let terminal = Terminal::new(global, Channel::Terminal)?;
            let (id, approve) = match action {
                Approvals::List => {
                    return terminal
                        .list("approvals.list", "approvals", views::approvals)
                        .await;
                }
                Approvals::Approve { id } => (id, true),
                Approvals::Reject { id } => (id, false),
            };
            let show = |approval: &Value| views::approvals(std::slice::from_ref(approval));
            return terminal
                .show(
                    "approvals.decide",
                    json!({ "approval_id": id, "approve": approve }),
                    show,
                )
                .await;
        }
        Command::Tokens {
            action:
                Tokens::Create {
                    role,
                    name,
                    expires_in,
                },
        } => {
            let end = expires_in
                .map(|span| jiff::ZonedDateTime::now().checked_add(span))
                .transpose()
                .map_err(|error| Failure::invalid_request(format!("--expires-in: {error}.")))?;
            let (id, token) = own_store()?
                .platform()
                .await?
                .create_token(
                    orgs()?,
                    role,
                    name,
                    end.map(|end| Time(end.timestamp().as_millisecond())),
                )
                .await?;
            eprintln!("Created {id}. The token is shown only now.");
            report(json!({ "token": token, "id": id }), &token);
        }
        Command::Tokens {
            action: Tokens::List,
        } => {
            let mut all = json!(own_store()?.platform().await?.principals().await?);
            if global.json {
                print::line(json!({ "tokens": all }));
                return Ok(ExitCode::SUCCESS);
            }
            for principal in all.as_array_mut().into_iter().flatten() {
                let roles = principal["memberships"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|own| {
                        format!(
                            "{}:{}",
                            views::cell(&own["org_id"]),
                            views::cell(&own["role"])
                        )
                    });
                principal["roles"] = roles.collect::<Vec<_>>().join(" ").into();
            }
            views::rows(
                &all,
                &["id", "display_name", "roles", "expires_at", "revoked_at"],
                true,
            );
        }
        Command::Tokens {
            action: Tokens::Revoke { id },
        } => {
            own_store()?.platform().await?.revoke(id.clone()).await?;
            report(json!({ "id": id, "revoked": true }), "Revoked.");
        }
        Command::Wallets {
            action: Wallets::Create { label },
        } => {
            let wallet = Wallet::create(&home::open()?, &label)?;
            report(
                json!({ "local_label": wallet.label, "address": wallet.address() }),
                &wallet.address(),
            );
        }
        Command::Wallets {
            action: Wallets::Allow { address, role },
        } => {
            let address = wallet::parse_address(&address).ok_or_else(|| {
                Failure::invalid_request(
                    "An address is 0x and 40 hex digits. Check it for a typing error.",
                )
            })?;
            own_store()?
                .platform()
                .await?
                .allow_wallet(address.clone(), orgs()?, role)
                .await?;
            report(
                json!({ "address": address, "role": role, "orgs": global.org }),
                &format!("{address} is admitted."),
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}
