//! The files of a release, made from stand-ins for the binaries that the workflow builds.

use anyhow::Result;
use serde_json::Value;

use super::manifests::{items, object, objects, read, text};
use super::tools::{Tool, output};

const REPOSITORY: &str = "https://git.example.com/acme/gar-operator";

/// A home with one program for each platform of the workflow, which prints that platform.
fn with_binaries() -> Result<(Tool, Vec<String>)> {
    let shell = Tool::new("helm4", "bash")?;
    let workflow = &objects(&read(".github/workflows/release.yaml")?)?[0];
    let builds = items(&workflow["jobs"]["cli"]["strategy"]["matrix"]["include"]);
    let mut platforms: Vec<_> = builds.map(|build| text(&build["platform"]).to_owned()).collect();
    platforms.sort();
    for platform in &platforms {
        std::fs::create_dir(shell.home.path().join(platform))?;
        shell.file(&format!("{platform}/gar-operator"), format!("#!/bin/sh\necho {platform}\n"))?;
    }
    Ok((shell, platforms))
}

async fn package(shell: &Tool, tag: &str, repository: &str) -> Result<String> {
    let home = shell.home.path().display().to_string();
    shell.run(&[".ci/package-cli.sh", tag, repository, &home, &format!("{home}/the release")]).await
}

#[tokio::test]
async fn the_krew_manifest_leads_each_platform_to_its_own_program() -> Result<()> {
    let (shell, platforms) = with_binaries()?;
    package(&shell, "v1.2.3", REPOSITORY).await?;
    let out = shell.home.path().join("the release");
    let run = async |script: &str| output(shell.command("bash")?.current_dir(&out).args(["-euc", script])).await;
    assert_eq!(run("sha256sum --check --strict checksums.txt").await?.lines().count(), platforms.len());

    let plugin: Value = object(&run("cat gar.yaml").await?, "Plugin")?;
    assert_eq!([text(&plugin["metadata"]["name"]), text(&plugin["spec"]["version"])], ["gar", "v1.2.3"]);
    let mut served = Vec::new();
    for entry in items(&plugin["spec"]["platforms"]) {
        let selector = &entry["selector"]["matchLabels"];
        let platform = format!("{}-{}", text(&selector["os"]), text(&selector["arch"]));
        let archive = text(&entry["uri"]).strip_prefix(&format!("{REPOSITORY}/releases/download/v1.2.3/")).unwrap();
        assert_eq!(run(&format!("sha256sum <{archive}")).await?.split(' ').next(), entry["sha256"].as_str());
        let unpack_and_run = format!("tar -xzf {archive} && test -s LICENSE && ./{}", text(&entry["bin"]));
        assert_eq!(run(&unpack_and_run).await?.trim(), platform);
        served.push(platform);
    }
    assert_eq!(served, platforms);
    Ok(())
}

#[tokio::test]
async fn a_bad_tag_or_url_or_a_missing_binary_is_named_and_leaves_no_files() -> Result<()> {
    let (shell, _) = with_binaries()?;
    std::fs::remove_file(shell.home.path().join("linux-arm64/gar-operator"))?;
    for (tag, repository, words) in [
        ("v1.2", REPOSITORY, "is not like v1.2.3"),
        ("v1.2.3", "acme/gar-operator", "is not like https://"),
        ("v1.2.3", REPOSITORY, "linux-arm64/gar-operator"),
    ] {
        let error = package(&shell, tag, repository).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert!(!shell.home.path().join("the release").exists());
    }
    Ok(())
}
