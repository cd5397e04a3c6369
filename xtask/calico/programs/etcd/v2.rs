//! etcd's v2 keys API, which holds Calico 2's data.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::BodyExt;
use serde_json::Value;
use tonic::body::Body;
use tower::ServiceExt;

use super::{Etcd, TIMEOUT};

const KEY_NOT_FOUND: u32 = 100;

/// Values by their whole keys.
pub type Tree = BTreeMap<String, String>;

impl Etcd {
    /// All that lies at or under a key.
    pub fn read_v2(&self, key: &str) -> Result<Tree> {
        let answer = self.ask_v2(Method::GET, &format!("{key}?recursive=true"), "")?;
        let mut tree = Tree::new();
        if answer["errorCode"] != KEY_NOT_FOUND {
            collect(node_of(&answer)?, &mut tree);
        }
        Ok(tree)
    }

    /// With `only_from`, fails unless the flag has that value.
    pub fn set_v2_flag(&self, key: &str, value: bool, only_from: Option<bool>) -> Result<()> {
        let condition = only_from.map_or(String::new(), |old| format!("?prevValue={old}"));
        let form = format!("value={value}");
        node_of(&self.ask_v2(Method::PUT, &format!("{key}{condition}"), &form)?).map(drop)
    }

    fn ask_v2(&self, method: Method, path: &str, form: &str) -> Result<Value> {
        let mut failure = anyhow!("no etcd endpoints specified");
        for member in &self.members {
            let request = Request::builder()
                .method(&method)
                .uri(format!("/v2/keys{path}"))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(Body::new(form.to_owned()))?;
            let exchange = async {
                let response = member.clone().oneshot(request).await?;
                anyhow::Ok(response.into_body().collect().await?.to_bytes())
            };
            let limited = async { tokio::time::timeout(TIMEOUT, exchange).await? };
            match self.runtime.block_on(limited) {
                Ok(body) => {
                    return serde_json::from_slice(&body)
                        .context("client: response is invalid json");
                }
                Err(error) => failure = anyhow!("etcd: {}", error.root_cause()),
            }
        }
        Err(failure)
    }
}

fn node_of(answer: &Value) -> Result<&Value> {
    match answer.get("node") {
        Some(node) => Ok(node),
        None => bail!("{}: {}", answer["errorCode"], answer["message"]),
    }
}

fn collect(node: &Value, tree: &mut Tree) {
    if let (Some(key), Some(value)) = (node["key"].as_str(), node["value"].as_str()) {
        tree.insert(key.into(), value.into());
    }
    for child in node["nodes"].as_array().into_iter().flatten() {
        collect(child, tree);
    }
}
