//! What the CRD refuses, and mistakes that only the operator can see.

use serde_json::json;
use testbed::{Pool, TestEnv};

use super::*;

#[tokio::test]
async fn bad_input_is_refused_at_apply_time_with_the_field_named() {
    let env = TestEnv::new().await;
    let containers = |containers| json!({"podTemplateSpec": {"spec": {"containers": containers}}});
    for (field, spec) in [
        ("spec.maxRunners", json!({"minRunners": 3, "maxRunners": 2})),
        ("spec.maxRunners", json!({"maxRunners": null})),
        ("spec.minRunners", json!({"minRunners": -1})),
        ("spec.minTtl", json!({"minTtl": "1d"})),
        ("spec.reconciliationPeriod", json!({"reconciliationPeriod": "30"})),
        ("spec.scaleDownDelay", json!({"scaleDownDelay": "-5m"})),
        ("spec.organization", json!({"enterprise": "acme-corp"})),
        ("spec.organization", json!({"organization": null})),
        ("spec.repository", json!({"organization": null, "enterprise": "acme-corp", "repository": "widgets"})),
        ("spec.appRef", json!({"appRef": {"name": "app"}})),
        ("spec.githubUrl", json!({"tokenRef": null, "githubUrl": "http://127.0.0.1"})),
        ("spec.registration", json!({"registration": "jit"})),
        ("spec.podTemplateSpec", containers(json!([]))),
        ("spec.podTemplateSpec", containers(json!(null))),
    ] {
        let refusal = env.try_apply(&Pool::token("pool").with(spec.clone())).await;
        assert!(refusal.as_ref().is_err_and(|message| message.contains(field)), "{spec}: {refusal:?}");
    }
}

#[tokio::test]
async fn min_idle_is_a_count_or_a_percentage_in_the_spec_and_in_a_schedule() {
    let env = TestEnv::new().await;
    let pools = |value: &Value| {
        let schedule = json!({"name": "day", "start": "08:00", "end": "18:00", "minIdle": value});
        [
            ("spec.minIdle", Pool::token("pool").with(json!({"minIdle": value}))),
            ("spec.schedules[0].minIdle", Pool::token("pool").with(json!({"schedules": [schedule]}))),
        ]
    };
    for good in json!([0, 3, 100_000, "3", "0%", "25%", "99999%"]).as_array().unwrap() {
        for (field, pool) in pools(good) {
            assert_eq!(env.try_apply(&pool).await, Ok(()), "{field}: {good}");
        }
    }
    for bad in json!([-1, 1.5, true, "", "many", "-1", "%", "2.5%", "25%%", "25%\n", "100000%"]).as_array().unwrap() {
        for (field, pool) in pools(bad) {
            let refusal = env.try_apply(&pool).await;
            assert!(refusal.as_ref().is_err_and(|message| message.contains(field)), "{field}: {bad}: {refusal:?}");
        }
    }
}

#[tokio::test]
async fn any_go_duration_is_accepted_and_garos_defaults_apply() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let bare = Pool::token("pool").with(json!({"minRunners": null, "reconciliationPeriod": null}));
    env.apply(&bare).await;
    let spec = env.pool("pool").await.object["spec"].take();
    let defaults = ["minRunners", "reconciliationPeriod", "minTtl", "deletionOrder"].map(|field| &spec[field]);
    assert_eq!(json!(defaults), json!([1, "1m", "0m", "LeastRecent"]));

    for duration in ["0", "1h30m", "1.5h", ".5s", "+90s", "300ms", "10us", "10µs", "1h0m0.000000001s"] {
        env.apply(&bare.clone().with(json!({"minTtl": duration}))).await;
        let pool = env.wait_for("pool", "the spec observed", PoolView::is_observed).await;
        assert_eq!(pool.message("InvalidSpec"), "", "{duration}");
    }
}

#[tokio::test]
async fn a_misspelt_template_field_is_named_on_the_pool_until_it_is_corrected() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").pod_spec(json!({"nodeSelektor": {"disk": "ssd"}}))).await;
    assert!(env.reports("pool", "UnknownTemplateField").await.message("UnknownTemplateField").contains("nodeSelektor"));

    env.apply(&Pool::token("pool").pod_spec(json!({"nodeSelector": {"disk": "ssd"}}))).await;
    env.wait_for("pool", "a corrected pod", |pool| {
        let selects = |pod: &k8s_openapi::api::core::v1::Pod| json!(pod.spec)["nodeSelector"]["disk"] == "ssd";
        pool.has_settled_at(1) && selects(&pool.pods[0]) && !pool.is("UnknownTemplateField")
    })
    .await;
}

#[tokio::test]
async fn kubectl_explains_the_fields() {
    let env = TestEnv::new().await;
    // The API server publishes a new CRD's schema a moment after it serves the resource.
    env.eventually("minIdle is explained", async || {
        let explained = env.kubectl().run(&["explain", "gar.spec.minIdle"]).await;
        explained.is_ok_and(|text| text.contains("Spare runners"))
    })
    .await;
}

#[tokio::test]
async fn the_longest_and_dotted_names_work_and_do_not_collide() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let long = |length: usize, last| format!("{}{last}", "p".repeat(length - 1));
    // `<pool>-regtoken` has to be a legal name too, so the very longest pool registers otherwise.
    let mut pools = vec![Pool::jit(&long(253, 'a')).with(json!({"labels": ["long"]}))];
    let names = [long(63, 'a'), long(63, 'b'), long(244, 'a'), "ci.linux".into(), "ci-linux".into()];
    pools.extend(names.iter().map(|name| Pool::token(name)));
    for pool in &pools {
        env.apply(pool).await;
    }
    for pool in &pools {
        let pod = &env.settled(pool.name(), 1).await.pod_names()[0];
        assert!(pod.len() <= 54 && !pod.contains('.'), "{pod}");
    }
    assert_eq!(env.github.runners().len(), pools.len());
}
