//! The commands of a team: tokens and wallets, signing in, and approvals.

use std::process::ExitCode;

use clap::Subcommand;
use runcell_sdk::{Call, Channel, Failure, Result};
use runcell_store::identity::{Identities, NewToken, Principal, Role, WalletName};
use runcell_store::{Time, home};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::input::one_of;
use super::terminal::Terminal;
use super::{Global, print, prompt, views};
use crate::app::App;
use crate::run402::login::{self, Session};
use crate::run402::wallet::{self, Wallet};

const ROLES: &[&str] = &["admin", "read-only"];

#[derive(Subcommand)]
pub enum Command {
    /// Sign in to a team server with a token, from standard input or a prompt
    Login {
        /// The server, if --server does not name it
        url: Option<Url>,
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
        #[arg(long, value_parser = one_of::<Role>(ROLES))]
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
        #[arg(long, value_parser = one_of::<Role>(ROLES))]
        role: Role,
    },
}

/// What a command prints with `--json`.
#[derive(Serialize)]
#[serde(untagged)]
enum Done<'a> {
    SignedOut {
        signed_out: bool,
    },
    Listed {
        tokens: &'a [Principal],
    },
    Revoked {
        id: &'a str,
        revoked: bool,
    },
    Admitted {
        address: &'a str,
        role: Role,
        orgs: &'a [String],
    },
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Login { url } => global.login(url).await?,
        Command::Logout => global.logout()?,
        Command::Tokens { action } => global.tokens(action).await?,
        Command::Wallets { action } => global.wallets(action).await?,
        Command::Approvals { action } => {
            return approvals(&Terminal::new(global, Channel::Terminal)?, action).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn approvals(terminal: &Terminal, action: Approvals) -> Result<ExitCode> {
    let decide = |id, approve| {
        Call::to("approvals.decide")
            .with("approval_id", id)
            .with("approve", approve)
    };
    match action {
        Approvals::List => {
            terminal
                .list("approvals.list", "approvals", views::approvals)
                .await
        }
        Approvals::Approve { id } => terminal.show(decide(id, true), views::approval).await,
        Approvals::Reject { id } => terminal.show(decide(id, false), views::approval).await,
    }
}

fn after(span: jiff::Span) -> Result<Time> {
    let end = jiff::ZonedDateTime::now().checked_add(span);
    let end = end.map_err(|error| Failure::invalid_request(format!("--expires-in: {error}.")))?;
    Ok(Time(end.timestamp().as_millisecond()))
}

impl Global {
    fn report(&self, result: &impl Serialize, text: &str) {
        if self.json {
            print::json(result)
        } else {
            print::line(text)
        }
    }

    fn orgs(&self) -> Result<Vec<String>> {
        if self.org.is_empty() {
            return Err(Failure::invalid_request("Name the org with --org."));
        }
        Ok(self.org.clone())
    }

    async fn identities(&self) -> Result<(App, Identities)> {
        let app = self.app_on_store()?;
        let identities = Identities::new(app.store.open().await?);
        Ok((app, identities))
    }

    async fn login(&self, url: Option<Url>) -> Result<()> {
        let Some(url) = url.as_ref().or(self.remote()) else {
            return Err(Failure::invalid_request(
                "Name the server: runcell login --server URL",
            ));
        };
        let token = match login::token_in_environment().filter(|_| self.gateway.is_none()) {
            Some(token) => token,
            None => prompt::secret("Token: ")?.trim().to_owned(),
        };
        let app = self.app_signing_in(url, token.as_str().into())?;
        let terminal = Terminal::of(app, self, Channel::Terminal);
        let who: Value = terminal.request(Call::to("orgs.whoami")).await?;
        let home = terminal.app.home();
        let mut sessions = login::sessions(home)?;
        sessions.insert(
            url.origin().ascii_serialization(),
            Session {
                token,
                org: self.org.last().cloned(),
            },
        );
        login::save(home, &sessions)?;
        self.report(&who, &format!("Signed in to {url}."));
        Ok(())
    }

    fn logout(&self) -> Result<()> {
        let home = home::open()?;
        let mut sessions = login::sessions(&home)?;
        match self.remote() {
            Some(url) => drop(sessions.remove(&url.origin().ascii_serialization())),
            None => sessions.clear(),
        }
        login::save(&home, &sessions)?;
        self.report(&Done::SignedOut { signed_out: true }, "Signed out.");
        Ok(())
    }

    async fn tokens(&self, action: Tokens) -> Result<()> {
        let (app, identities) = self.identities().await?;
        match action {
            Tokens::Create {
                role,
                name,
                expires_in,
            } => {
                let end = expires_in.map(after).transpose()?;
                let new = NewToken::random();
                let create = identities.create_token(&new, self.orgs()?, role, name, end);
                app.audited("tokens.create", &new.id, create).await?;
                eprintln!("Created {}. The token is shown only now.", new.id);
                self.report(&new, &new.token);
            }
            Tokens::List if self.json => print::json(&Done::Listed {
                tokens: &identities.list().await?,
            }),
            Tokens::List => views::principals(&identities.list().await?),
            Tokens::Revoke { id } => {
                // Someone may paste the token itself, which must not be logged.
                let subject = if id.starts_with("tok_") || id.starts_with("0x") {
                    &id
                } else {
                    ""
                };
                app.audited("tokens.revoke", subject, identities.revoke(&id))
                    .await?;
                self.report(
                    &Done::Revoked {
                        id: &id,
                        revoked: true,
                    },
                    "Revoked.",
                );
            }
        }
        Ok(())
    }

    async fn wallets(&self, action: Wallets) -> Result<()> {
        match action {
            Wallets::Create { label } => {
                let app = self.app_here()?;
                let create = async { Wallet::create(app.home(), &label) };
                let wallet = app.audited("wallets.create", &label, create).await?;
                let name = WalletName {
                    address: wallet.address(),
                    local_label: wallet.label,
                };
                self.report(&name, &name.address);
            }
            Wallets::Allow { address, role } => {
                let Some(address) = wallet::parse_address(&address) else {
                    return Err(Failure::invalid_request(
                        "An address is 0x and 40 hex digits. Check it for a typing error.",
                    ));
                };
                let (app, identities) = self.identities().await?;
                let allow = identities.allow_wallet(address.clone(), self.orgs()?, role);
                app.audited("wallets.allow", &address, allow).await?;
                let done = Done::Admitted {
                    address: &address,
                    role,
                    orgs: &self.org,
                };
                self.report(&done, &format!("{address} is admitted."));
            }
        }
        Ok(())
    }
}
