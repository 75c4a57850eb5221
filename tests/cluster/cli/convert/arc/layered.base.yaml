githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
