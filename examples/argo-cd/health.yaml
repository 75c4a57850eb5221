# Teaches Argo CD a pool's health. Merge it into the existing ConfigMap:
#
#   kubectl patch configmap argocd-cm -n argocd --type merge --patch-file health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.garo.tietoevry.com_GithubActionRunner: |
    local status = obj.status or {}
    if status.observedGeneration == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for gar-operator to see this spec"}
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    -- A pool that waits for a quota, for admission or at maxRunners is healthy, and Degraded says what it waits for.
    local degraded = conditions.Degraded
    if conditions.Ready ~= nil and degraded ~= nil and degraded.status == "False" and degraded.reason ~= "None" then
      conditions.Ready = {status = conditions.Ready.status, message = degraded.message}
    end

    -- The first of these conditions that is true decides.
    local rules = {{"Paused", "Suspended"}, {"Degraded", "Degraded"}, {"Reconciling", "Progressing"}, {"Ready", "Healthy"}}
    for _, rule in ipairs(rules) do
      local condition = conditions[rule[1]]
      if condition ~= nil and condition.status == "True" then
        return {status = rule[2], message = condition.message}
      end
    end
    return {status = "Progressing", message = (conditions.Ready or {}).message}
