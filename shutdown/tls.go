package shutdown

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

func hasCertificate(t *tls.Config) bool {
	return t != nil && (len(t.Certificates) > 0 || t.GetCertificate != nil || t.GetConfigForClient != nil)
}

// A tlsListener adds TLS to the connections that lack it. ServeTLS would add a
// second layer to those of a listener from [tls.NewListener].
type tlsListener struct {
	net.Listener
	config func() *tls.Config
}

func withTLS(srv *http.Server, ln net.Listener) net.Listener {
	config := srv.TLSConfig.Clone()
	// Serve sets up HTTP/2 only if TLSConfig names it.
	srv.TLSConfig = config.Clone()
	srv.TLSConfig.NextProtos = offer(config.NextProtos, "h2", true)
	return tlsListener{ln, sync.OnceValue(func() *tls.Config {
		// By the first connection, Serve has settled whether it speaks HTTP/2.
		allowed := srv.Protocols
		config.NextProtos = offer(config.NextProtos, "h2", srv.TLSNextProto["h2"] != nil && (allowed == nil || allowed.HTTP2()))
		config.NextProtos = offer(config.NextProtos, "http/1.1", allowed == nil || allowed.HTTP1())
		return config
	})}
}

// offer returns a copy of protocols that has name, or that lacks it.
func offer(protocols []string, name string, wanted bool) []string {
	protocols = slices.Clone(protocols)
	if !wanted {
		return slices.DeleteFunc(protocols, func(p string) bool { return p == name })
	}
	if !slices.Contains(protocols, name) {
		protocols = append(protocols, name)
	}
	return protocols
}

func (l tlsListener) Accept() (net.Conn, error) {
	nc, err := l.Listener.Accept()
	if _, secure := nc.(interface{ ConnectionState() tls.ConnectionState }); secure || err != nil {
		return nc, err
	}
	return tls.Server(nc, l.config()), nil
}

// cut closes nc without the farewell of TLS, which can block for seconds.
func cut(nc net.Conn) {
	if t, ok := nc.(*tls.Conn); ok {
		nc = t.NetConn()
	}
	_ = nc.Close() // it may be closed already
}
