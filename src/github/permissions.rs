//! What GitHub says a credential may do, for a right that no call can try without effect.

use http::Method;
use serde::Deserialize;

use super::{Client, Error, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Granted,
    Missing,
    /// GitHub does not list the permissions of a fine-grained token.
    Unknown,
}

impl Client {
    /// Whether the credential may re-run jobs, in the repositories that it reaches.
    pub(crate) async fn permission_to_rerun(&self) -> Result<Permission, Error> {
        #[derive(Deserialize)]
        struct Installation {
            permissions: Permissions,
        }
        #[derive(Deserialize)]
        struct Permissions {
            actions: Option<String>,
        }

        let read = async {
            let is_granted = if let Some(installation) = self.account.installation(&self.scope).await? {
                Some(installation.json::<Installation>()?.permissions.actions.as_deref() == Some("write"))
            } else {
                let path = format!("{}/actions/runners", self.scope);
                let request = self.account.request(Operation::ListRunners, Method::GET, &path).query("per_page", 1);
                let response = self.account.call(&self.scope, &request).await?;
                response.header("x-oauth-scopes").map(|scopes| scopes.split(',').any(|scope| scope.trim() == "repo"))
            };
            Ok(is_granted
                .map_or(Permission::Unknown, |yes| if yes { Permission::Granted } else { Permission::Missing }))
        };
        read.await.map_err(self.failed(Operation::ReadPermissions))
    }
}
