//! Static local volumes, since the node has no storage driver.

use std::fs;

use serde_json::json;

use crate::stage::Stage;

impl Stage {
    /// Makes empty volumes of 1Gi that only root can write to, and returns their storage class. None is bound twice.
    pub async fn local_volumes(&self, count: usize) -> &str {
        let class = &self.namespace;
        let mut items = vec![json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": class},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        })];
        for name in (0..count).map(|index| format!("{class}-{index}")) {
            // node.sh has mounted a tmpfs over /var/lib, which goes with the node.
            let path = format!("/var/lib/volumes/{name}");
            fs::create_dir_all(&path).unwrap();
            let on_the_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]});
            items.push(json!({
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name},
                "spec": {
                    "storageClassName": class,
                    "capacity": {"storage": "1Gi"},
                    "accessModes": ["ReadWriteOnce"],
                    "local": {"path": path},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
                },
            }));
        }
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items})).await;
        class
    }
}
