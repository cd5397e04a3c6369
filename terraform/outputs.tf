output "app_name" {
  description = "The application's name."
  value       = juju_application.this.name
}

output "requires" {
  description = "The endpoints that the charm requires."
  value = {
    cni  = "cni"
    etcd = "etcd"
  }
}

output "provides" {
  description = "The endpoints that both charms provide."
  value = {
    cos_agent = "cos-agent"
  }
}
