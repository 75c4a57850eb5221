//! An operator that lacks some of the chart's rights.

use serde_json::{Value, json};

use super::{Launch, TestEnv};

impl TestEnv {
    /// Like [`operator`](Self::operator), but with none of the rules that have this verb on one of these resources.
    /// Its calls are not in the audit log.
    pub async fn operator_without(&self, verb: &str, resources: &[&str]) -> Launch {
        let kubectl = self.kubectl();
        let run = async |args: &[&str]| kubectl.run(args).await.expect("a limited account");
        let role = run(&["get", "clusterrole", "testbed:operator", "--output=json"]).await;
        let mut role: Value = serde_json::from_str(&role).expect("a role");
        let has = |list: &Value, item: &str| list.as_array().is_some_and(|list| list.contains(&json!(item)));
        let is_withheld =
            |rule: &Value| has(&rule["verbs"], verb) && resources.iter().any(|it| has(&rule["resources"], it));
        role["rules"].as_array_mut().expect("rules").retain(|rule| !is_withheld(rule));
        (role["kind"], role["metadata"]) = (json!("Role"), json!({"name": "limited"}));
        kubectl.apply(&role.to_string()).await.expect("a limited role");

        let account = format!("{}:limited", self.namespace);
        run(&["create", "serviceaccount", "limited"]).await;
        run(&["create", "rolebinding", "limited", "--role=limited", "--serviceaccount", &account]).await;
        let may_watch = ["auth", "can-i", "watch", "pods", &format!("--as=system:serviceaccount:{account}")];
        self.eventually("the role is in force", async || kubectl.run(&may_watch).await.is_ok()).await;
        let token = run(&["create", "token", "limited"]).await;
        self.operator().env("KUBECONFIG", self.kubeconfig("limited", token.trim()))
    }
}
