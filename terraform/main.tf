locals {
  model_is_uuid = can(regex("^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", lower(var.model)))
  model_parts   = reverse(split("/", var.model))
}

# The provider takes only a model's UUID.
data "juju_model" "by_name" {
  count = local.model_is_uuid ? 0 : 1

  name  = local.model_parts[0]
  owner = try(local.model_parts[1], "admin")
}

resource "juju_application" "this" {
  name       = var.app_name
  model_uuid = try(data.juju_model.by_name[0].uuid, lower(var.model))
  config     = var.config

  charm {
    name     = var.charm_name
    channel  = var.channel
    revision = var.revision
    base     = var.base
  }
}
