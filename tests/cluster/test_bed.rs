//! The test bed's own behaviour, on which every other test rests.

use testbed::control_plane::{ControlPlane, Options};

#[tokio::test]
async fn a_control_plane_survives_a_restart_and_leaves_nothing_behind() -> anyhow::Result<()> {
    let plane = ControlPlane::start(Options::default(), &[]).await?;
    plane.create_namespace("kept").await?;
    let kubectl = plane.kubectl();
    let may = async |verb| kubectl.run(&["auth", "can-i", verb, "secrets", "--as=gar-operator"]).await;
    assert!(may("get").await.is_ok());
    assert!(may("list").await.is_err());

    plane.stop_api_server();
    assert!(kubectl.run(&["get", "namespace", "kept"]).await.is_err());
    plane.start_api_server().await?;
    kubectl.run(&["get", "namespace", "kept"]).await?;

    let (dir, etcd) = (plane.dir().to_owned(), plane.etcd_url().replace("http://", ""));
    drop(plane);
    assert!(!dir.exists());
    assert!(std::net::TcpStream::connect(etcd).is_err());
    Ok(())
}
