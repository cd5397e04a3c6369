# Generated from ../charmcraft.yaml and patch.yaml. Edit those, then run `cargo xtask canal-yaml`.
type: charm
platforms:
  ubuntu@22.04:amd64: null
  ubuntu@22.04:arm64: null
  ubuntu@24.04:amd64: null
  ubuntu@24.04:arm64: null
parts:
  calico:
    plugin: nil
    source: ..
    build-packages:
    - build-essential
    build-snaps:
    - rustup
    override-build: |
      rustup toolchain install stable --profile minimal --no-self-update
      rustup run stable cargo rustc --release --locked --package calico-charm --bin calico-charm \
        -- -Ctarget-feature=+crt-static
      install -D target/release/calico-charm "$CRAFT_PART_INSTALL/bin/calico-charm"
      install dispatch "$CRAFT_PART_INSTALL"
      install -m 644 LICENSE README.md "$CRAFT_PART_INSTALL"
