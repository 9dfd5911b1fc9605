package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/health" // Lets round robin skip replicas that are stopping.
)

// The server's default. gRPC's own would refuse replies over 4 MiB.
const maxMessageBytes = 256 << 20

// A retry gives the same tokens, provided that the request has a seed.
const serviceConfig = `{
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": ""},
  "methodConfig": [{
    "name": [{"service": "logitd.v1.SamplerService"}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}
  }]
}`

var (
	useTLS     = flag.Bool("tls", false, "use TLS, which each of the flags for it implies")
	caFile     = flag.String("tls_ca", "", "PEM file of the authorities to trust; default: the system's")
	certFile   = flag.String("tls_cert", "", "PEM file of this client's certificate")
	keyFile    = flag.String("tls_key", "", "PEM file of its private key")
	serverName = flag.String("tls_server_name", "", "the name in the server's certificate")
	tokenFile  = flag.String("token_file", "", "file of the bearer token")
)

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }

func tlsConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: *serverName}
	if *caFile != "" {
		authorities, err := os.ReadFile(*caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%s holds no PEM certificate", *caFile)
		}
	}
	if *certFile+*keyFile != "" {
		identity, err := tls.LoadX509KeyPair(*certFile, *keyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config, nil
}

func dial(target string) (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithDefaultServiceConfig(serviceConfig),
		grpc.WithDefaultCallOptions(grpc.MaxCallSendMsgSize(maxMessageBytes),
			grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxRetryRPCBufferSize(2*maxMessageBytes)),
	}
	if !*useTLS && *caFile+*certFile+*keyFile+*serverName+*tokenFile == "" {
		return grpc.Dial(target, append(options, grpc.WithInsecure())...)
	}
	config, err := tlsConfig()
	if err != nil {
		return nil, err
	}
	if *tokenFile != "" {
		token, err := os.ReadFile(*tokenFile)
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.WithPerRPCCredentials(bearer(strings.TrimSpace(string(token)))))
	}
	return grpc.Dial(target, append(options, grpc.WithTransportCredentials(credentials.NewTLS(config)))...)
}
