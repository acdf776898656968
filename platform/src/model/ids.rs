//! The kinds of id.

use runcell_store::id_type;

id_type!(ProjectId, "prj");
id_type!(ReleaseId, "rel");
id_type!(BackupId, "bak");
id_type!(
    /// One attempt at a deploy. Run402's API calls that an operation.
    DeployId, "op"
);
id_type!(PlanId);

impl ProjectId {
    /// The subdomain that the project always has.
    pub fn label(&self) -> String {
        self.replace('_', "-")
    }

    pub fn from_label(label: &str) -> Self {
        label.replacen("prj-", "prj_", 1).into()
    }
}
