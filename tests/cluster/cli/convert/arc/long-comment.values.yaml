githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
template:
  # remark 1
  # remark 2
  # remark 3
  # remark 4
  # remark 5
  # remark 6
  # remark 7
  # remark 8
  # remark 9
  # remark 10
  # remark 11
  # remark 12
  # remark 13
  # remark 14
  # remark 15
  # remark 16
  # remark 17
  # remark 18
  # remark 19
  # remark 20
  # remark 21
  # remark 22
  # remark 23
  # remark 24
  # remark 25
  # remark 26
  # remark 27
  # remark 28
  # remark 29
  # remark 30
  # remark 31
  # remark 32
  # remark 33
  # remark 34
  # remark 35
  # remark 36
  # remark 37
  # remark 38
  # remark 39
  # remark 40
  spec:
    containers:
      - {name: runner, image: acme/runner, command: [/home/runner/run.sh]}
