//! The rights that the charts give for container jobs.

use anyhow::Result;
use serde_json::{Value, json};

use super::manifests::{items, object, objects, read, text};
use super::tools::{OPERATOR_CHART, POOL_CHART, Tool};

#[tokio::test]
async fn each_pool_with_container_jobs_gets_an_account_unless_it_names_its_own() -> Result<()> {
    let values = json!({
        "spec": {"organization": "acme"},
        "sizes": {"plain": {}, "pods": {"spec": {"containerJobs": {}}}},
        "pools": {
            "api": {"namespace": "other"},
            "off": {"spec": {"containerJobs": null}},
            "own": {"spec": {"podTemplateSpec": {"spec": {"serviceAccountName": "mine"}}}},
        },
    });
    let rules = |role: &Value| items(&role["rules"]).cloned().collect::<Vec<_>>();
    let of_example = rules(&object(&read("examples/container-hooks.yaml")?, "Role")?);
    for helm in Tool::helms()? {
        helm.with_values(&["lint", "--strict", POOL_CHART], &values).await?;
        let rendered = helm.render(POOL_CHART, "ci", &values).await?;
        let (pools, rest): (Vec<_>, Vec<_>) =
            objects(&rendered)?.into_iter().partition(|it| it["kind"] == "GithubActionRunner");
        let accounts: Vec<_> =
            pools.iter().map(|pool| &pool["spec"]["podTemplateSpec"]["spec"]["serviceAccountName"]).collect();
        assert_eq!(json!(accounts), json!([null, "api-pods-hooks", null, null, "mine", "mine"]));

        assert_eq!(
            rest.iter().map(|it| text(&it["kind"])).collect::<Vec<_>>(),
            ["ServiceAccount", "Role", "RoleBinding"]
        );
        assert!(rest.iter().all(|it| it["metadata"] == json!({"name": "api-pods-hooks", "namespace": "other"})));
        assert_eq!(rules(&rest[1]), of_example);
        assert_eq!(rest[2]["roleRef"]["name"], "api-pods-hooks");
        assert_eq!(
            rest[2]["subjects"],
            json!([{"kind": "ServiceAccount", "name": "api-pods-hooks", "namespace": "other"}])
        );

        let alone = json!({"spec": {"organization": "acme", "containerJobs": {}}});
        assert_eq!(
            object(&helm.render(POOL_CHART, "ci", &alone).await?, "ServiceAccount")?["metadata"]["name"],
            "gar-hooks"
        );
    }
    Ok(())
}

#[tokio::test]
async fn without_hook_cleanup_the_operator_may_list_no_secret_and_touch_no_job() -> Result<()> {
    for helm in Tool::helms()? {
        let rendered = objects(&helm.render(OPERATOR_CHART, "ci", &json!({"rbac": {"hookCleanup": false}})).await?)?;
        let verbs_on = |resource: &str| {
            let rules = rendered.iter().flat_map(|role| items(&role["rules"]));
            let rules = rules.filter(|rule| items(&rule["resources"]).any(|it| it == resource));
            rules.flat_map(|rule| items(&rule["verbs"]).map(text)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([verbs_on("secrets"), verbs_on("jobs")], ["get create update", ""]);
    }
    Ok(())
}
