//! The fields of Run402's spec that runcell lacks, which are refused and never ignored.

use runcell_sdk::Result;
use serde_json::Value;

use super::Spec;
use crate::model::fault::unsupported;

/// Whether an unsupported field asks for anything.
fn is_set(value: &Option<Value>) -> bool {
    !matches!(value, None | Some(Value::Null | Value::Bool(false)))
        && value
            .as_ref()
            .and_then(Value::as_array)
            .is_none_or(|items| !items.is_empty())
}

/// Ignoring one of these could publish what the user meant to protect.
pub fn refuse(spec: &Spec) -> Result<()> {
    let refuse = |asked: bool, path: &str, instead: &str| {
        if asked {
            Err(unsupported(path, instead))
        } else {
            Ok(())
        }
    };
    refuse(
        is_set(&spec.checks),
        "checks",
        "`up` runs the checks under `verify.http`.",
    )?;
    refuse(
        is_set(&spec.verify),
        "verify",
        "`up` runs these checks, and `deploy` does not.",
    )?;
    if let Some(database) = &spec.database {
        refuse(
            is_set(&database.zero_downtime),
            "database.zero_downtime",
            "",
        )?;
    }
    for (path, _, function) in spec.given_functions() {
        refuse(
            is_set(&function.capabilities),
            &format!("{path}.capabilities"),
            "",
        )?;

        refuse(
            function.class.as_deref() == Some("ssr"),
            &format!("{path}.class"),
            "",
        )?;
        for (at, trigger) in function.triggers.iter().flatten().enumerate() {
            let path = format!("{path}.triggers[{at}]");
            refuse(
                trigger.kind.as_deref() == Some("email"),
                &path,
                "There is no email here.",
            )?;
            let run = trigger.run.clone().unwrap_or_default();
            refuse(
                is_set(&run.retry),
                &format!("{path}.run.retry"),
                "A schedule fires once for each tick.",
            )?;
            refuse(
                is_set(&run.expires_after_seconds),
                &format!("{path}.run.expires_after_seconds"),
                "",
            )?;
        }
    }
    for (at, route) in spec
        .routes
        .iter()
        .flat_map(|routes| &routes.replace)
        .enumerate()
    {
        refuse(
            is_set(&route.pricing),
            &format!("routes.replace[{at}].pricing"),
            "runcell moves no money.",
        )?;
    }
    Ok(())
}
