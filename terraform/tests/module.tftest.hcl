mock_provider "juju" {
  mock_data "juju_model" {
    defaults = { uuid = "00000000-0000-4000-8000-000000000001" }
  }
}

variables {
  charm_name = "acme-calico"
  model      = "k8s"
}

run "a_name_is_looked_up_among_admins_models" {
  command = plan

  assert {
    condition     = data.juju_model.by_name[0].owner == "admin" && juju_application.this.model_uuid == "00000000-0000-4000-8000-000000000001"
    error_message = "The application is not in admin's model."
  }
}

run "an_owner_can_be_given" {
  command = plan
  variables {
    model = "ops/k8s"
  }

  assert {
    condition     = data.juju_model.by_name[0].owner == "ops" && data.juju_model.by_name[0].name == "k8s"
    error_message = "The model is not looked up by its owner and name."
  }
}

run "a_uuid_is_used_as_it_is" {
  command = plan
  variables {
    model  = "1D10A751-02C1-43D5-B46B-D84FE04D6FDE"
    config = { vxlan = "Always", wireguard = true }
  }

  assert {
    condition     = juju_application.this.model_uuid == lower(var.model) && juju_application.this.config["wireguard"] == "true"
    error_message = "The inputs do not reach the application."
  }
}

run "canonicals_charm_is_refused" {
  command = plan
  variables {
    charm_name = "ch:Calico"
  }

  expect_failures = [var.charm_name]
}
