<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>jms-api</groupId>
    <artifactId>soap-peers</artifactId>
    <version>0</version>
  </parent>
  <artifactId>cxf-broker</artifactId>
  <description>CXF's own WS-Notification broker, on loopback. Later releases lack a class that it needs.</description>

  <dependencies>
    <dependency>
      <groupId>org.apache.cxf.services.wsn</groupId>
      <artifactId>cxf-services-wsn-core</artifactId>
      <version>3.6.10</version>
    </dependency>
    <dependency>
      <groupId>org.apache.cxf</groupId>
      <artifactId>cxf-rt-transports-http-jetty</artifactId>
      <version>3.6.9</version>
    </dependency>
    <dependency>
      <groupId>org.apache.activemq</groupId>
      <artifactId>activemq-broker</artifactId>
      <version>5.17.7</version>
    </dependency>
    <dependency>
      <groupId>org.apache.cxf</groupId>
      <artifactId>cxf-rt-frontend-jaxws</artifactId>
      <version>3.6.10</version>
    </dependency>
  </dependencies>
</project>
