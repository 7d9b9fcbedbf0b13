# The context holds a static tierlog binary and ca-certificates.crt; build-image makes one.

# This stage only makes an empty directory, which the next one gives to its user.
FROM scratch AS empty
WORKDIR /empty

FROM scratch
COPY --from=empty --chown=65532:65532 /empty /var/lib/tierlog
COPY ca-certificates.crt /etc/ssl/certs/
COPY tierlog /usr/local/bin/
USER 65532:65532
WORKDIR /var/lib/tierlog
EXPOSE 9092 8092 9093
ENTRYPOINT ["/usr/local/bin/tierlog"]
CMD ["serve"]
