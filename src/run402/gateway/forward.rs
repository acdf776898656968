//! Sends the built-in operations to a gateway, by Run402's route where that means the same, and
//! else by ours.

use std::sync::Arc;
use std::time::Instant;

use runcell_platform::KeyKind;
use runcell_platform::defaults::{Choice, Reason};
use runcell_platform::deploy::{Deployment, validate};
use runcell_platform::http::FAILURE_HEADER;
use runcell_platform::model::fault::unsupported;
use runcell_platform::model::plan::Options;
use runcell_platform::model::spec::Spec;
use runcell_platform::model::{ProjectId, encode_path};
use runcell_platform::operations::{Invocation, KEEPS_MIGRATIONS, ResponseHead};
use runcell_sdk::{Context, Failure, Operation, Reply, Result, json};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Gateway;
use super::known::ProjectKeys;
use crate::run402::ProjectView;
use crate::run402::headers::is_identity;
use crate::run402::routes::{self, INVOKE_PREFIX, Route};

type Fields = Map<String, Value>;

pub fn forwarded(gateway: Arc<Gateway>, operation: Operation) -> Operation {
    let forward = Arc::new(Forward {
        gateway,
        own: Route::own(&operation),
        takes_project: operation.scope.is_some(),
    });
    operation.forwarded(move |arguments, context| {
        let forward = Arc::clone(&forward);
        async move { forward.call(&context, arguments).await }
    })
}

struct Forward {
    gateway: Arc<Gateway>,
    /// runcell's route for the operation.
    own: Route,
    takes_project: bool,
}

impl Forward {
    async fn call(&self, context: &Context, mut arguments: Fields) -> Result<Reply> {
        let gateway = &self.gateway;
        let named =
            serde_json::from_value(arguments.shift_remove("project_id").unwrap_or_default())?;
        let project = match self.takes_project {
            true => Some(gateway.project(context, named).await?),
            // Its key may still tell the gateway which org is meant.
            false => named.or_else(|| gateway.defaults.find(&context.caller).ok().flatten()),
        };
        let project = project.as_ref();
        match &*self.own.operation {
            "projects.provision" => {
                let reply = match gateway.has_token() {
                    true => self.by_route(context, project, arguments).await?,
                    false => gateway.provision_by_wallet(context, &arguments).await?,
                };
                gateway.choose_from(context, reply, Reason::Created)
            }
            "projects.use" => {
                let reply = gateway
                    .call(context, "projects.get", project, &arguments)
                    .await?;
                gateway.choose_from(context, reply, Reason::Named)
            }
            "functions.invoke" => {
                let invocation = serde_json::from_value(arguments.into())?;
                gateway
                    .outliving_keys(project, || gateway.invoke(context, project, &invocation))
                    .await
            }
            "assets.put" if let Some(project) = project.filter(|_| !gateway.has_token()) => {
                gateway.put_by_deploy(context, project, arguments).await
            }
            "projects.sql" | "projects.transaction" => Ok(self
                .by_route(context, project, arguments)
                .await?
                .with_bytes_inside()),
            "assets.ls" => {
                let mut page: Fields = self.by_route(context, project, arguments).await?.parse()?;
                if let Some(assets) = page.shift_remove("blobs") {
                    page.insert("assets".to_owned(), assets);
                }
                Reply::json(&page)
            }
            _ => self.by_route(context, project, arguments).await,
        }
    }

    async fn by_route(
        &self,
        context: &Context,
        project: Option<&ProjectId>,
        mut arguments: Fields,
    ) -> Result<Reply> {
        arguments.retain(|name, value| !(name == "plan_only" && *value == false));
        let Some(route) = self.run402_route(&arguments) else {
            if self.takes_project {
                arguments.insert("project_id".into(), json::value(&project));
            }
            return self
                .gateway
                .call_route(context, &self.own, project, arguments)
                .await;
        };
        if route.operation == "project.apply.rollback" {
            arguments.insert("project".into(), json::value(&project));
            arguments.insert("allow_warning_codes".into(), [KEEPS_MIGRATIONS].into());
        }
        self.gateway
            .call_route(context, route, project, arguments)
            .await
    }

    /// Run402's route, if it would do just what these arguments ask.
    fn run402_route(&self, arguments: &Fields) -> Option<&'static Route> {
        let route = routes::of_run402(&self.own.operation).ok()?;
        // Run402 would ignore `plan_only` and destroy, and its SQL always may write.
        let is_read_only_sql =
            route.operation == "projects.sql" && arguments.get("allow_write") != Some(&true.into());
        let only_looks = arguments.contains_key("plan_only") || is_read_only_sql;
        let lacks_name = route.path.contains("{name}") && !arguments.contains_key("name");
        (!only_looks && !lacks_name).then_some(route)
    }
}

impl Gateway {
    /// Makes the project that `reply` describes the caller's default.
    fn choose_from(&self, context: &Context, reply: Reply, reason: Reason) -> Result<Reply> {
        let project: ProjectView = reply.clone().parse()?;
        if let Some(project_id) = project.id().cloned() {
            self.choose(&context.caller, Choice { project_id, reason })?;
        }
        Ok(reply)
    }

    /// Run402 answers with the project's keys. They are kept here, and never returned.
    async fn provision_by_wallet(&self, context: &Context, arguments: &Fields) -> Result<Reply> {
        #[derive(Deserialize)]
        struct Created {
            project_id: ProjectId,
            anon_key: String,
            service_key: String,
        }
        let reply = self
            .call(&context.as_person(), "projects.create", None, arguments)
            .await?;
        let Ok(Created {
            project_id,
            anon_key,
            service_key,
        }) = reply.parse()
        else {
            return Err(Failure::upstream(
                "The gateway's new project has no id or no keys.",
            ));
        };
        let keys = ProjectKeys(anon_key, service_key);
        self.known
            .change(|known| drop(known.keys.insert(project_id.clone(), keys)))?;
        let described = self
            .call(context, "projects.get", Some(&project_id), &())
            .await;
        let mut project: Fields = described.and_then(Reply::parse).unwrap_or_default();
        project.retain(|name, _| !name.ends_with("_key"));
        project.insert("project_id".into(), json::value(&project_id));
        Reply::json(&project)
    }

    async fn invoke(
        &self,
        context: &Context,
        project: Option<&ProjectId>,
        invocation: &Invocation,
    ) -> Result<Reply> {
        let (head, body) = invocation.request()?.into_parts();
        if invocation.name.contains(['/', '.']) {
            return Err(Failure::invalid_argument("name", "no such function."));
        }
        if invocation.path.is_some() {
            return Err(unsupported(
                "path",
                "A gateway calls a function at its own path.",
            ));
        }
        if let Some(name) = head.headers.keys().find(|name| is_identity(name.as_str())) {
            return Err(Failure::invalid_argument(
                "headers",
                format!("`{name}` is the gateway's own."),
            ));
        }
        let path = format!("{INVOKE_PREFIX}{}", encode_path(&invocation.name));
        let request = self.request(
            &context.caller,
            head.method,
            &path,
            project,
            Some(KeyKind::Service),
        )?;
        let started = Instant::now();
        let mut response = self.send(request.headers(head.headers).body(body)).await?;
        let reply = self.read(context, &mut response).await?;
        if response.headers().contains_key(FAILURE_HEADER) {
            return Err(self.refusal(&response, reply));
        }
        Ok(reply.within(&ResponseHead::new(
            response.status(),
            response.headers(),
            started,
        )))
    }

    /// On Run402, an asset is put by a deploy.
    async fn put_by_deploy(
        &self,
        context: &Context,
        project: &ProjectId,
        asset: Fields,
    ) -> Result<Reply> {
        #[derive(Deserialize)]
        struct Listed {
            #[serde(default)]
            blobs: Vec<Fields>,
        }
        let key = asset.get("key").cloned().unwrap_or_default();
        let spec = validate(Spec::parse(
            serde_json::json!({ "assets": { "put": [asset] } }),
        )?)
        .await?;
        let deployment = Deployment::new(None, spec)?;
        self.deploy(context, project, &deployment, &Options::default())
            .await?;
        let prefix = Value::from_iter([("prefix", key.clone())]);
        let Listed { blobs } = self
            .call(context, "assets.ls", Some(project), &prefix)
            .await?
            .parse()?;
        Reply::json(&blobs.iter().find(|asset| asset.get("key") == Some(&key)))
    }
}
