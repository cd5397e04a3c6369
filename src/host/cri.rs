//! Pulls an image as the kubelet does, through containerd's CRI plugin.
//!
//! Only that plugin reads the mirrors, CAs and logins in containerd's configuration. `ctr` does not.

use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::transport::Endpoint;

/// Where the plugin keeps its images.
pub const NAMESPACE: &str = "k8s.io";
const SOCKET: &str = "unix:///run/containerd/containerd.sock";
const PULL_IMAGE: &str = "/runtime.v1.ImageService/PullImage";

#[derive(prost::Message)]
struct PullImageRequest {
    #[prost(message, tag = "1")]
    image: Option<ImageSpec>,
    #[prost(message, tag = "2")]
    auth: Option<AuthConfig>,
}

#[derive(prost::Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    image: String,
}

#[derive(prost::Message)]
struct AuthConfig {
    /// `USER:PASSWORD` in base64.
    #[prost(string, tag = "3")]
    auth: String,
}

pub fn pull(image: &str, auth: Option<&str>) -> Result<(), String> {
    let request = tonic::Request::new(PullImageRequest {
        image: Some(ImageSpec {
            image: image.into(),
        }),
        auth: auth.map(|auth| AuthConfig { auth: auth.into() }),
    });
    let call = async {
        let away = |error| format!("containerd does not answer: {error}");
        let mut grpc = Grpc::new(
            Endpoint::from_static(SOCKET)
                .connect()
                .await
                .map_err(away)?,
        );
        grpc.ready().await.map_err(away)?;
        let (path, codec) = (
            PathAndQuery::from_static(PULL_IMAGE),
            tonic_prost::ProstCodec::default(),
        );
        let answer = grpc.unary::<_, (), _>(request, path, codec).await;
        answer
            .map(drop)
            .map_err(|status| status.message().to_owned())
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.map_err(|error| error.to_string())?.block_on(call)
}
