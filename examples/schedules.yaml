# Spare runners in office hours, fewer at other times. The first matching schedule wins.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: office
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [office]
  maxRunners: 10
  schedules:
    - name: working-day
      timeZone: Europe/Oslo
      days: [Mon, Tue, Wed, Thu, Fri]
      start: "08:00"
      end: "18:00"
      minRunners: 5
      # A quarter as many idle runners as there are busy ones.
      minIdle: 25%
      maxRunners: 50
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
