# The cache nodes of stored-purge.conf.

vcl 4.1;

backend origin {
    .host = "127.0.0.1";
    .port = "8083";
}

acl gateways {
    "127.0.0.1";
}

sub vcl_recv {
    if (req.method == "PURGE") {
        if (client.ip !~ gateways) {
            return (synth(403));
        }
        return (purge);
    }
}
