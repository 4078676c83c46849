<?xml version="1.0" encoding="UTF-8"?>
<!-- Warnings and errors only, to the console. TorchServe's default writes 11 lines a request. -->
<Configuration status="error">
  <Appenders>
    <Console name="console" target="SYSTEM_OUT">
      <PatternLayout pattern="%d{ISO8601} %-5p %c{1} - %m%n"/>
    </Console>
    <!-- Only an exception's type, because a parser's message quotes the request. -->
    <Console name="requests" target="SYSTEM_OUT">
      <PatternLayout alwaysWriteExceptions="false"
                     pattern="%d{ISO8601} %-5p %c{1} - a request failed: %replace{%ex{1}}{(?s)[:\s].*}{}%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <!-- A worker's output arrives at INFO, tracebacks and the handler's errors included. -->
    <Logger name="MODEL_LOG" level="info">
      <RegexFilter regex="Backend received inference at.*" onMatch="DENY" onMismatch="NEUTRAL"/>
    </Logger>
    <Logger name="org.pytorch.serve.http.HttpRequestHandler" level="warn" additivity="false">
      <AppenderRef ref="requests"/>
    </Logger>
    <Root level="warn">
      <AppenderRef ref="console"/>
    </Root>
  </Loggers>
</Configuration>
